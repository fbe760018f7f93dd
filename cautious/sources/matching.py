"""Finding the files that a table names by an id, a bare name, or a path on another machine."""

import re
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from cautious._base.errors import CautiousError
from cautious.sources.folder import is_image_name, split_in

# Label Studio's names for a local file, and for an uploaded one.
_LOCAL, _UPLOADED = "/local-files/?d=", re.compile(r"^[0-9a-f]{8}-")


class Files:
    def __init__(self, names: Sequence[str]) -> None:
        """names: relative POSIX paths of images."""
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_stem[name.rpartition("/")[2].rpartition(".")[0]].append(name)

    def named(self, cell: str, split: str = "") -> str | None:
        """The file whose path ends most like `cell`; of several, the one in the row's `split`."""
        folder, _, file = (
            (unquote(cell) if _LOCAL in cell else cell).replace(_LOCAL, "/").rpartition("/")
        )
        found = self._called(file) or self._called(_UPLOADED.sub("", file))
        if len(found) < 2:
            return found[0] if found else None
        wanted = folder.split("/")[::-1]

        def likeness(name: str) -> tuple[int, bool, bool]:
            own = name.split("/")[-2::-1]
            shared = next(
                (
                    at
                    for at, pair in enumerate(zip(own, wanted, strict=False))
                    if pair[0] != pair[1]
                ),
                min(len(own), len(wanted)),
            )
            return shared, bool(split) and split in map(split_in, own), shared == len(own)

        best, second = sorted(found, key=likeness, reverse=True)[:2]
        if likeness(best) == likeness(second):
            raise CautiousError(
                f"{cell!r} could be {best} or {second}; name the folder of the table's images with "
                "--image-folder, or give their paths."
            )
        return best

    def _called(self, file: str) -> list[str]:
        if not is_image_name(file):
            return self._by_stem.get(file, [])
        found = self._by_stem.get(file.rpartition(".")[0], [])
        return [name for name in found if name.rpartition("/")[2].lower() == file.lower()]
