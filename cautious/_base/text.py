"""Text that users wrote: reading it, and showing it without letting it act."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cautious._base.errors import CautiousError

MAX_TEXT_BYTES = 2 << 30


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    if not path.is_file():
        raise CautiousError(f"there is no file at {path}; check the path.")
    if path.stat().st_size > limit:
        raise CautiousError(f"{path} is over the limit of {limit >> 20:,} MB; check the path.")
    from bs4.dammit import UnicodeDammit

    # A byte order mark decides first, and then the first of these that the bytes are valid in.
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text[:4096]:
        raise CautiousError(f"{path} is not text in a known encoding; save it as UTF-8.")
    return text


def printable(value: object) -> str:
    """For a terminal: control characters and undecodable bytes are spelled out."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def counted(count: int, one: str, many: str | None = None) -> str:
    """Such as "1 input" and "1,200 inputs"."""
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"
