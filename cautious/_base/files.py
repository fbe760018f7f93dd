"""Writing files so that a kill, a full disk or another run never loses what they held."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from cautious._base.errors import CautiousError

_DRAFTS = ".partial-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` if the block ends without an error."""
    _check_writable(path)
    target = path.resolve()
    with _naming(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=_DRAFTS, dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.touch()
            mode = (target if target.exists() else draft).stat().st_mode
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.chmod(mode)
            draft.replace(target)


@contextmanager
def changing(path: Path) -> Iterator[None]:
    """For reading a file and writing it back: other runs that would change it wait their turn."""
    target = path.resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    with _naming(path, lock.lock_file):
        held = lock.acquire()
    with held:
        yield


def check_replaceable(path: Path, kind: str, is_kind: Callable[[Path], bool], force: bool) -> None:
    """Refuse to write a `kind` of file over something else."""
    if path.exists() and not path.is_file():
        raise CautiousError(f"{path} is not a plain file; name a file for the {kind}.")
    _check_writable(path)
    if path.exists() and path.stat().st_size and not force and not is_kind(path):
        raise CautiousError(
            f"{path} exists and holds no {kind} from cautious; choose another path, or replace "
            "it with --overwrite."
        )


def _check_writable(path: Path) -> None:
    """A rename would go through whatever the file's permissions, and so would root."""
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise CautiousError(f"{path} is read-only; make it writable, or choose another path.")


@contextmanager
def _naming(path: Path, helper: str = _DRAFTS) -> Iterator[None]:
    """An error about a `helper` file, or about none, becomes one about `path`."""
    try:
        yield
    except OSError as error:
        if helper not in str(error.filename or helper):
            raise
        reason = f"could not write ({error.strerror or error})"
        raise OSError(error.errno or errno.EIO, reason, str(path)) from error
