"""Writing files so that a kill or a full disk never leaves half of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cautious._base.errors import CautiousError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` if the block ends without an error."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)


def check_replaceable(path: Path, kind: str, is_kind: Callable[[Path], bool], force: bool) -> None:
    """Refuse to write a `kind` of file over something else."""
    if path.exists() and not path.is_file():
        raise CautiousError(f"{path} is not a plain file; name a file for the {kind}.")
    if path.exists() and path.stat().st_size and not force and not is_kind(path):
        raise CautiousError(
            f"{path} exists and holds no {kind} from cautious; choose another path, or replace "
            "it with --overwrite."
        )
