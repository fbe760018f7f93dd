"""Images inside uncompressed tars, read where they lie: plain, nested or WebDataset."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from cautious._base.errors import CautiousError, cause
from cautious.sources.folder import is_clutter, is_image_name
from cautious.sources.source import Location, Member, Source

_MAX_LABEL_BYTES = 1024


def is_archive_name(name: str) -> bool:
    return name.lower().endswith(".tar")


def members(path: Path) -> list[tuple[str, Member, str]]:
    """Each image's name, its place, and the label in the `.cls` file of the same stem, or ""."""
    try:
        with path.open("rb") as file:
            return sorted(_members(str(path), file, 0, nested=False))
    except tarfile.TarError as error:
        raise CautiousError(
            f"{path} is cut short, compressed or no tar ({cause(error)}); download it again, or "
            "decompress it."
        ) from None


def locations_of(source: Source) -> list[Location | None]:
    """Where the images of a source or a store are; None where that is not known."""
    if source.locations is not None:
        return source.locations.tolist()
    files = source.files()
    return [None] * len(source) if files is None else [*locate(files)]


def locate(files: list[str]) -> list[Location]:
    """For the `files` of sources, some of which may be `archive.tar/member`."""
    archives: dict[str, dict[str, Member]] = {}
    locations: list[Location] = []
    for file in files:
        outer, found, name = file.partition(".tar/")
        if found and (outer := f"{outer}.tar") not in archives and os.path.isfile(outer):
            archives[outer] = {name: member for name, member, _ in members(Path(outer))}
        locations.append(archives.get(outer, {}).get(name, file))
    return locations


def _members(
    archive: str, file: IO[bytes], base: int, nested: bool
) -> Iterator[tuple[str, Member, str]]:
    images, labels = {}, {}
    with tarfile.open(fileobj=file, mode="r:") as tar:
        for entry in tar:
            parts = [part for part in entry.name.split("/") if part not in ("", ".")]
            if not entry.isfile() or any(map(is_clutter, parts)):
                continue
            name, offset = "/".join(parts), base + entry.offset_data
            if is_image_name(name):
                images[name] = Member(archive, offset, entry.size)
                continue
            contents: Any = tar.extractfile(entry)
            if name.endswith(".cls"):
                labels[_stem(name)] = (
                    contents.read(_MAX_LABEL_BYTES).decode(errors="replace").strip()
                )
            elif is_archive_name(name) and not nested:
                for inner, member, label in _members(archive, contents, offset, nested=True):
                    yield f"{name}/{inner}", member, label
    yield from ((name, member, labels.get(_stem(name), "")) for name, member in images.items())


def _stem(name: str) -> str:
    return name.rpartition(".")[0]
