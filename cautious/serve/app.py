"""The HTTP routes."""

import asyncio
import time
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Path, Query, Request, Response, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field, StrictInt, StrictStr, ValidationError

from cautious import __version__
from cautious._base.errors import CautiousError
from cautious.kin.sites import as_sites
from cautious.serve import review
from cautious.serve.guard import Guard
from cautious.serve.metrics import Metrics
from cautious.serve.service import Service
from cautious.serve.uploads import MAX_IMAGE_BYTES, Admission, upload_in
from cautious.use.journal import JournalError

_IDS: dict[str, Any] = {"ge": 0, "lt": 2**63}
_FEEDBACK_BYTES = 16_384
_BINARY = {"type": "string", "format": "binary"}
_IMAGE_BODY = {
    "application/octet-stream": _BINARY,
    "multipart/form-data": {"type": "object", "properties": {"file": _BINARY}},
}
_PAGES = {
    "/": ("cautious.serve", "static/review.html", "text/html"),
    "/static/review.js": ("cautious.serve", "static/review.js", "text/javascript"),
    "/static/review.css": ("cautious.serve", "static/review.css", "text/css"),
    "/static/common.js": ("cautious.evaluation", "templates/common.js", "text/javascript"),
    "/static/common.css": ("cautious.evaluation", "templates/common.css", "text/css"),
}
_NO_INPUT = "The journal has no input with this id. It drops unlabelled ones when it is full."


class Feedback(BaseModel):
    id: Annotated[int, Field(description="As /predict gave it.", **_IDS)]
    label: StrictStr | StrictInt | None = Field(description="A class, a new one, or null for none.")


def create_app(service: Service, token: str | None = None) -> FastAPI:
    app = FastAPIOffline(
        redoc_url=None,
        static_url="/static/docs",
        title="cautious",
        version=__version__,
        description='A classifier that can say "I don\'t know". People review its cases at /.',
        # This only gives the page its button for the token. `Guard` does the checking.
        dependencies=[Security(HTTPBearer(auto_error=False))] if token else [],
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.add_middleware(Guard, token=token)
    admission, metrics, journal = Admission(), Metrics(service), service.journal

    @app.exception_handler(CautiousError)
    def refuse(_: Request, error: CautiousError) -> Response:
        return JSONResponse({"detail": str(error)}, 503 if isinstance(error, JournalError) else 422)

    @app.post("/predict", openapi_extra=_body(_IMAGE_BODY))
    async def predict(request: Request) -> Response:
        """Decide on one image, sent as the body or in a form. `?name=` names it for a reviewer,
        and `?by=` gives its site.
        """
        start = time.perf_counter()
        try:
            async with admission.body(request, MAX_IMAGE_BYTES) as body:
                site = as_sites(request.query_params.get("by"), 1).item()
                upload = (await upload_in(request, body))._replace(site=site or None)
                reply = await asyncio.wrap_future(service.batcher.submit(upload))
            if isinstance(reply, str):
                detail = f"The image cannot be read: {reply}. Send its bytes, not a path or a URL."
                raise HTTPException(422, detail)
        except HTTPException as refusal:
            metrics.refusals.labels(refusal.status_code).inc()
            raise
        metrics.decisions.labels(reply["decision"]).inc()
        metrics.seconds.observe(time.perf_counter() - start)
        return JSONResponse(reply)

    @app.post("/feedback", openapi_extra=_body({"application/json": Feedback.model_json_schema()}))
    async def feedback(request: Request) -> dict[str, Any]:
        """Give an input its true label. The reply comes once the label is on the disk."""
        async with admission.body(request, _FEEDBACK_BYTES) as body:
            try:
                given = Feedback.model_validate_json(body)
            except ValidationError as error:
                problem = error.errors()[0]
                place = "".join(f"{part}: " for part in problem["loc"][:1])
                detail = f'Send JSON like {{"id": 7, "label": "cat"}} ({place}{problem["msg"]}).'
                raise HTTPException(422, detail) from None
            if (reply := await run_in_threadpool(service.label, given.id, given.label)) is None:
                raise HTTPException(404, _NO_INPUT)
        return reply

    @app.delete("/feedback/{id}")
    def undo(id: Annotated[int, Path(**_IDS)]) -> dict[str, int]:
        """Withdraw an input's label, so that it waits for a person again."""
        if not service.withdraw(id):
            raise HTTPException(404, _NO_INPUT)
        return {"id": id}

    @app.get("/review")
    def waiting(id: Annotated[int | None, Query(**_IDS)] = None) -> dict[str, Any]:
        """The input that has waited longest for a person, or the one with this id."""
        item = review.next_item(service.deployer.current.model, journal, id)
        return {"waiting": journal.counts()["waiting"], "item": item}

    @app.get("/labels")
    def labels() -> list[dict[str, str]]:
        """The model's classes, and those that reviewers have added."""
        return review.all_labels(service.deployer.current.model, journal)

    @app.get("/health")
    def health() -> dict[str, Any]:
        """The status with its reasons, the model, the drift alarm, the audits and each site."""
        return service.health()

    @app.get("/metrics")
    def prometheus() -> Response:
        """The same, and counts of requests, for Prometheus."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    for route, page in _PAGES.items():
        _add_page(app, route, *page)
    return app


def _add_page(app: FastAPI, route: str, package: str, name: str, kind: str) -> None:
    content = files(package).joinpath(name).read_bytes()
    app.get(route, include_in_schema=False)(lambda: Response(content, media_type=kind))


def _body(schemas: dict[str, Any]) -> dict[str, Any]:
    """For OpenAPI, which cannot see a body that a route reads for itself."""
    content = {kind: {"schema": schema} for kind, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}
