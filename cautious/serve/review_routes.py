"""The routes by which people label."""

from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, StrictBool, StrictInt, StrictStr, ValidationError

from cautious.serve.desk import Desk
from cautious.serve.review import Review
from cautious.serve.uploads import described_body

_IDS: dict[str, Any] = {"ge": 0, "lt": 2**63}
_NAME: dict[str, Any] = {"max_length": 100, "description": "Who is labelling."}
_JSON_BYTES = 16_384
_NO_INPUT = "The journal has no input with this id. It drops old answered ones when it is full."
Reviewer = Annotated[str, Query(**_NAME)]


class Skip(BaseModel):
    id: Annotated[StrictInt, Field(description="As /predict or /review gave it.", **_IDS)]
    reviewer: Annotated[StrictStr | None, Field(**_NAME)] = None


class Feedback(Skip):
    label: StrictStr | StrictInt | None = Field(description="A class, a new one, or null for none.")
    replace: StrictBool = Field(False, description="Whether to replace another reviewer's label.")


def add(app: FastAPI, desk: Desk) -> None:
    review = Review(desk)

    async def read[Body: BaseModel](request: Request, kind: type[Body]) -> Body:
        try:
            return kind.model_validate_json(await app.state.admission.read(request, _JSON_BYTES))
        except ValidationError as error:
            problem = error.errors()[0]
            place = "".join(f"{part}: " for part in problem["loc"][:1])
            detail = f'Send JSON like {{"id": 7, "label": "cat"}} ({place}{problem["msg"]}).'
            raise HTTPException(422, detail) from None

    def json_of(kind: type[BaseModel]) -> dict[str, Any]:
        return described_body({"application/json": kind.model_json_schema()})

    @app.post("/feedback", openapi_extra=json_of(Feedback))
    async def feedback(request: Request) -> dict[str, Any]:
        """Give an input its true label. The reply comes once the label is on the disk. If another
        reviewer gave it another, the status is 409.
        """
        given = await read(request, Feedback)
        arguments = given.id, given.label, given.reviewer or "", given.replace
        if (reply := await run_in_threadpool(desk.label, *arguments)) is None:
            raise HTTPException(404, _NO_INPUT)
        return reply

    @app.delete("/feedback/{id}")
    def undo(id: Annotated[int, Path(**_IDS)], reviewer: Reviewer = "") -> dict[str, int]:
        """Withdraw your label, so that the input waits for a person again."""
        if not desk.withdraw(id, reviewer):
            raise HTTPException(404, _NO_INPUT)
        return {"id": id}

    @app.post("/skip", openapi_extra=json_of(Skip))
    async def skip(request: Request) -> dict[str, int]:
        """Leave an input to others for now. It comes back."""
        given = await read(request, Skip)
        if not await run_in_threadpool(desk.skip, given.id, given.reviewer or ""):
            raise HTTPException(404, _NO_INPUT)
        return {"id": given.id}

    @app.get("/review")
    def waiting(
        id: Annotated[int | None, Query(**_IDS)] = None, reviewer: Reviewer = ""
    ) -> dict[str, Any]:
        """The next input for this reviewer, which no other is given; or the one with this id."""
        item = review.next_item(reviewer) if id is None else review.item(id)
        return desk.progress() | {"item": item}

    @app.get("/progress")
    def progress(reviewer: Reviewer = "") -> dict[str, Any]:
        """How many inputs wait. It also keeps the reviewer's input theirs."""
        desk.hold(reviewer)
        return desk.progress()

    @app.get("/history")
    def history(
        before: Annotated[int, Query(description="A label's turn.", **_IDS)] = 2**63 - 1,
        search: Annotated[str, Query(max_length=300)] = "",
    ) -> list[dict[str, Any]]:
        """The latest labels, a page at a time."""
        return review.history(before, search)

    @app.get("/labels")
    def labels() -> list[dict[str, str]]:
        """The model's classes, and those that reviewers have added."""
        return review.labels()
