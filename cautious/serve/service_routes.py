"""The routes by which a model answers, is watched and is taught."""

import asyncio
import time
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from cautious.kin.sites import as_sites
from cautious.serve.metrics import Metrics
from cautious.serve.service import Service
from cautious.serve.uploads import MAX_IMAGE_BYTES, advice_on, described_body, upload_in
from cautious.use import audits

_BINARY = {"type": "string", "format": "binary"}
_IMAGE_BODY = described_body(
    {
        "application/octet-stream": _BINARY,
        "multipart/form-data": {"type": "object", "properties": {"file": _BINARY}},
    }
)
Site = Annotated[str | None, Query(description="The input's site, for a model with sites.")]
Name = Annotated[str | None, Query(description="What a reviewer sees it as.")]


class Decision(BaseModel):
    id: int | None = Field(description="For /feedback. It is null if the journal has no room.")
    decision: str = Field(description="answer needs no person. ambiguous and unknown do.")
    answer: Any = Field(description="The label if the decision is answer, and otherwise null.")
    labels: list[Any] = Field(description="The set that holds the true label, likeliest first.")
    probabilities: list[float] = Field(description="Of each of labels, if it is of any class.")
    best: Any = Field(description="The best guess, whatever the decision.")
    reason: str | None = Field(description="Why it was not answered.")
    confidence: float = Field(description="1 less the second largest p-value. No probability.")
    credibility: float = Field(description="The largest p-value. It is low if no class fits.")
    novelty_p: float | None = Field(description="The share of known images that are as unfamiliar.")
    expected_errors: None = Field(description="Always null here, since it is about a batch.")
    site_promise: bool | None = Field(description="Whether its site has a promise, if any has.")
    spot: list[int] | None = Field(description="With patches, the oddest place: x and y in pixels.")
    model: str = Field(description="The id of the model that decided.")


def add(app: FastAPI, service: Service) -> None:
    metrics = Metrics(service)

    async def decided(request: Request, by: str | None, name: str | None, trial: bool) -> Any:
        async with app.state.admission.body(request, MAX_IMAGE_BYTES) as body:
            upload = await upload_in(request, body, name)
            upload = upload._replace(site=as_sites(by, 1).item() or None, trial=trial)
            reply = await asyncio.wrap_future(service.batcher.submit(upload))
        if isinstance(reply, str):
            raise HTTPException(422, f"The image cannot be read: {reply}. {advice_on(body)}")
        return reply

    @app.post("/predict", openapi_extra=_IMAGE_BODY, response_model=Decision)
    async def predict(request: Request, by: Site = None, name: Name = None) -> Response:
        """Decide on one image, sent as the body or in a form."""
        start = time.perf_counter()
        try:
            reply = await decided(request, by, name, False)
        except HTTPException as refusal:
            metrics.refusals.labels(refusal.status_code).inc()
            raise
        metrics.decisions.labels(reply["decision"]).inc()
        metrics.seconds.observe(time.perf_counter() - start)
        return JSONResponse(reply)

    @app.post("/try", openapi_extra=_IMAGE_BODY, response_model=Decision)
    async def trial(request: Request, by: Site = None) -> Response:
        """As /predict, but the image is not kept, audited or counted."""
        return JSONResponse(await decided(request, by, None, True))

    @app.get("/health")
    def health() -> dict[str, Any]:
        """The status with its reasons, the model, the drift alarm, the audits and each site."""
        return service.health()

    @app.get("/metrics")
    def prometheus() -> Response:
        """The same, and counts of requests, for Prometheus."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/timeline")
    def timeline(by: Site = None) -> list[dict[str, Any]]:
        """The share answered and the audited error rate, over the latest inputs."""
        return audits.timeline(service.journal, by)

    @app.post("/teach", status_code=202)
    def teach() -> dict[str, Any]:
        """Start to teach the model all labels, as cautious update does."""
        return service.teacher.start()

    @app.get("/teach")
    def teaching() -> dict[str, Any]:
        """Whether that is still running, and what it gained."""
        return service.teacher.state
