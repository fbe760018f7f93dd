"""Reading requests' bodies, in bounded time and memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from cautious._base.text import printable
from cautious.serve.service import Upload

MAX_IMAGE_BYTES = 32 << 20
MAX_WAITING, MAX_WAITING_BYTES = 256, 256 << 20
_SECONDS = 60  # For a whole body to arrive.
_NAME_LENGTH = 255


class Admission:
    """Counts the requests that are being read or answered. Only the event loop uses it."""

    def __init__(self) -> None:
        self.requests = self._bytes = 0

    @asynccontextmanager
    async def body(self, request: Request, limit: int) -> AsyncIterator[bytes]:
        """The body, which counts until the block ends."""
        too_large = HTTPException(413, f"The request is over the limit of {limit:,} bytes.")
        overloaded = HTTPException(
            503, "The server is overloaded; try again.", {"retry-after": "1"}
        )
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        if self.requests >= MAX_WAITING:
            raise overloaded
        parts, size = [], 0
        self.requests += 1
        try:
            try:
                async with asyncio.timeout(_SECONDS):
                    async for part in request.stream():
                        size, self._bytes = size + len(part), self._bytes + len(part)
                        if size > limit or self._bytes > MAX_WAITING_BYTES:
                            raise too_large if size > limit else overloaded
                        parts.append(part)
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(
                    408, f"The request did not arrive in {_SECONDS} seconds."
                ) from None
            parts = [b"".join(parts)]
            yield parts[0]
        finally:
            self.requests, self._bytes = self.requests - 1, self._bytes - size


async def upload_in(request: Request, body: bytes) -> Upload:
    """The body itself, or the one file of a form."""
    name = request.query_params.get("name")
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
