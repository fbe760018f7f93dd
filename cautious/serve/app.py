"""The HTTP application: its pages, its guard, and the routes that suit its desk."""

from importlib.resources import files

from fastapi import FastAPI, Request, Response, Security
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from cautious import __version__
from cautious._base.errors import CautiousError
from cautious.serve import review_routes, service_routes
from cautious.serve.desk import Desk
from cautious.serve.guard import Guard
from cautious.serve.service import Service
from cautious.serve.uploads import Admission
from cautious.use.database import JournalError
from cautious.use.journal import Conflict

_PAGES = {
    "/": ("cautious.serve", "static/review.html", "text/html"),
    "/static/review.css": ("cautious.serve", "static/review.css", "text/css"),
    "/static/common.js": ("cautious.evaluation", "templates/common.js", "text/javascript"),
    "/static/common.css": ("cautious.evaluation", "templates/common.css", "text/css"),
} | {
    f"/static/{name}.js": ("cautious.serve", f"static/{name}.js", "text/javascript")
    for name in ("requests", "review", "status")
}


def create_app(desk: Desk, token: str | None = None, key: str | None = None) -> FastAPI:
    """A `token` guards every route, and a `key` those that show images or teach the model."""
    app = FastAPIOffline(
        docs_url=None,
        redoc_url=None,
        static_url="/static/docs",
        title="cautious",
        version=__version__,
        description='A classifier that can say "I don\'t know". People review its cases at /.',
        servers=[{"url": "."}],  # All addresses are relative, for a proxy's prefix.
        # This only gives the page its button for the token. `Guard` does the checking.
        dependencies=[Security(HTTPBearer(auto_error=False))],
    )
    app.add_middleware(Guard, token=token, key=key)
    app.state.admission = Admission()

    @app.exception_handler(CautiousError)
    def refuse(_: Request, error: CautiousError) -> Response:
        if isinstance(error, Conflict):
            return JSONResponse({"detail": str(error), **vars(error)}, 409)
        return JSONResponse({"detail": str(error)}, 503 if isinstance(error, JournalError) else 422)

    @app.get("/alive", include_in_schema=False)
    async def alive() -> Response:
        return Response("ok\n", media_type="text/plain")

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="cautious",
            swagger_js_url="static/docs/swagger-ui-bundle.js",
            swagger_css_url="static/docs/swagger-ui.css",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None},
        )

    if isinstance(desk, Service):
        service_routes.add(app, desk)
    review_routes.add(app, desk)
    for route, page in _PAGES.items():
        _add_page(app, route, *page)
    return app


def _add_page(app: FastAPI, route: str, package: str, name: str, kind: str) -> None:
    content = files(package).joinpath(name).read_bytes()
    app.get(route, include_in_schema=False)(lambda: Response(content, media_type=kind))
