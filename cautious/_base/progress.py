"""Progress bars, shown on a terminal once work has taken a second."""

from collections.abc import Iterator

from tqdm import tqdm


def progress(total: int, what: str, unit: str = "rows") -> tqdm:
    return tqdm(total=total, desc=what, unit=f" {unit}", delay=1, disable=None, leave=False)


def blocks(total: int, size: int, what: str | None = None) -> Iterator[slice]:
    """Consecutive slices of at most `size` rows, with a progress bar if `what` names the work."""
    parts = (slice(start, min(start + size, total)) for start in range(0, total, size))
    if what is None or total <= size:
        yield from parts
        return
    with progress(total, what) as bar:
        for part in parts:
            yield part
            bar.update(part.stop - part.start)
