"""Who may ask: not other sites' pages, and for anything private only those with the secret."""

from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PUBLIC = ("/", "/docs", "/openapi.json", "/alive")  # With /static/, these hold no data.
_KEYLESS = ("predict", "feedback", "health", "metrics")
_POLICY = "default-src 'none'; connect-src 'self'; img-src 'self' data:; frame-ancestors 'none'; "
_OWN_CODE = "script-src 'self'; style-src 'self'; base-uri 'none'; form-action 'none'"
_SWAGGER_CODE = "script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"
_HEADERS = {
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, key: str | None) -> None:
        self.app, self.token, self.key = app, token, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return

        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                code = _SWAGGER_CODE if scope["path"] == "/docs" else _OWN_CODE
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS | {"content-security-policy": _POLICY + code})
            await send(message)

        await (self._refusal(scope) or self.app)(scope, receive, guarded)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers, path = Headers(scope=scope), scope["path"]
        if scope["method"] in ("GET", "HEAD") and (path in PUBLIC or path.startswith("/static/")):
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        secret = self.token or self.key
        if (
            secret
            and scheme.lower() == "bearer"
            and compare_digest(given.encode("latin-1"), secret.encode())
        ):
            return None
        host, origin, site = (headers.get(name) for name in ("host", "origin", "sec-fetch-site"))
        own_origin = site == "same-origin" or origin is None or origin.partition("://")[2] == host
        if not own_origin or site not in (None, "none", "same-origin"):
            return _error(403, "Pages from other sites may not use this server.")
        # Behind a proxy every request comes from loopback, so that proves nothing.
        if self.token or (self.key and path.split("/")[1] not in _KEYLESS):
            kind = "server's token" if self.token else "key from the server's link"
            refusal = _error(401, f"Send the {kind} in the header Authorization: Bearer SECRET.")
            refusal.headers["www-authenticate"] = "Bearer"
            return refusal
        # A site can point its own name at loopback, and would then count as this origin.
        if not is_loopback(_name(host or "")):
            return _error(403, "Without a token, this server answers only at localhost.")
        return None


def _name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _error(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, status)
