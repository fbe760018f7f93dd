"""Reading requests' bodies, in bounded time and memory."""

import asyncio
import math
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from cautious._base.text import printable
from cautious.serve.service import Upload

MAX_IMAGE_BYTES = 32 << 20
MAX_WAITING, MAX_WAITING_BYTES = 256, 256 << 20
_SECONDS, _PAUSE_SECONDS = 60, 10  # For a whole body to arrive, and for its next part.
_SMALL_BYTES = 1 << 16  # A body of up to this is read whatever else waits.
_NAME_LENGTH = 255
_BASE64 = re.compile(rb"[A-Za-z0-9+/=\\]{60}")


class Admission:
    """Counts the bodies that are being read or answered. Only the event loop uses it."""

    def __init__(self) -> None:
        self.requests = self._bytes = 0
        self._reading: set[asyncio.Timeout] = set()
        self._last = math.inf  # The time until which anything is read.

    def stop(self) -> None:
        """Bodies that are on their way get one more second."""
        self._last = asyncio.get_running_loop().time() + 1
        for timeout in self._reading:
            if not timeout.expired():
                timeout.reschedule(self._last)

    @asynccontextmanager
    async def body(self, request: Request, limit: int) -> AsyncIterator[bytes]:
        """The body, which counts until the block ends. One that stalls takes no other's place."""
        content = await self.read(request, limit)
        if self.requests >= MAX_WAITING:
            raise _overloaded()
        self.requests, self._bytes = self.requests + 1, self._bytes + len(content)
        try:
            yield content
        finally:
            self.requests, self._bytes = self.requests - 1, self._bytes - len(content)

    async def read(self, request: Request, limit: int) -> bytes:
        too_large = HTTPException(413, f"The request is over the limit of {limit:,} bytes.")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        parts, size, now = [], 0, asyncio.get_running_loop().time
        timeout, end = asyncio.timeout_at(min(now() + _PAUSE_SECONDS, self._last)), now() + _SECONDS
        try:
            async with timeout:
                self._reading.add(timeout)
                async for part in request.stream():
                    size, self._bytes = size + len(part), self._bytes + len(part)
                    if size > limit or (limit > _SMALL_BYTES and self._bytes > MAX_WAITING_BYTES):
                        raise too_large if size > limit else _overloaded()
                    parts.append(part)
                    timeout.reschedule(min(now() + _PAUSE_SECONDS, end, self._last))
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(
                408, "The request did not arrive in time.", {"connection": "close"}
            ) from None
        finally:
            self._reading.discard(timeout)
            self._bytes -= size
        return b"".join(parts)


def _overloaded() -> HTTPException:
    return HTTPException(503, "The server is overloaded; try again.", {"retry-after": "1"})


def described_body(schemas: dict[str, Any]) -> dict[str, Any]:
    """For OpenAPI, which cannot see a body that a route reads for itself."""
    content = {kind: {"schema": schema} for kind, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}


def advice_on(body: bytes) -> str:
    """For one that is no image."""
    if (start := body[:4096]).isascii() and _BASE64.search(start):
        return "Send its bytes as they are, and not in base64 or JSON."
    return "Send its bytes, not a path or a URL."


async def upload_in(request: Request, body: bytes, name: str | None) -> Upload:
    """The body itself, or the one file of a form."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):

        async def whole() -> AsyncIterator[bytes]:
            yield body

        try:
            parser = MultiPartParser(request.headers, whole(), max_files=1, max_fields=16)  # type: ignore[arg-type]
            form = await parser.parse()
        except (MultiPartException, ValueError) as error:
            raise HTTPException(400, f"Send a form with one image file ({error}).") from None
        files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
        body, name = (await files[0].read(), name or files[0].filename) if files else (b"", None)
        await form.close()
    if not body:
        raise HTTPException(400, "Send an image's bytes, as the body or as the one file of a form.")
    return Upload(body, name and printable(name[:_NAME_LENGTH]))
