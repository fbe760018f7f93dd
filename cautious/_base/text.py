"""Text that users wrote: reading it, and showing it without letting it act."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from charset_normalizer import from_bytes

from cautious._base.errors import CautiousError

MAX_TEXT_BYTES = 2 << 30


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    if not path.is_file():
        raise CautiousError(f"there is no file at {path}; check the path.")
    if path.stat().st_size > limit:
        raise CautiousError(f"{path} is over the limit of {limit >> 20:,} MB; check the path.")
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(path.read_bytes(), threshold=1.0, cp_isolation=encodings).best()
    if match is None:
        raise CautiousError(f"{path} is not text; save it as UTF-8.")
    return str(match)


def printable(value: object) -> str:
    """For a terminal: control characters and undecodable bytes are spelled out."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
