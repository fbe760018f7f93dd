"""What the package raises and warns with."""

import re
import warnings
from collections.abc import Collection, Iterable

# How NumPy's scalars show themselves, which labels and settings often are.
_NUMPY_SCALAR = re.compile(r"""\bnp\.(?:str_|u?int\d+|float\d+)\(('[^']*'|"[^"]*"|[^()]*)\)""")


class CautiousError(ValueError):
    """Bad input. The message is one line that names the cause and the way out."""

    def __init__(self, message: str = "") -> None:
        super().__init__(_NUMPY_SCALAR.sub(r"\1", message))


class CautiousWarning(UserWarning):
    """The result stands, but it is not quite what was asked for."""


def warn(message: str) -> None:
    warnings.warn(_NUMPY_SCALAR.sub(r"\1", message), CautiousWarning, stacklevel=3)


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few of `names`, for a message."""
    names = [str(name) for name in names]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def cause(error: BaseException) -> str:
    """The first line of another library's error."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise CautiousError(f"{name} is {value!r}; use one of {', '.join(choices)}.")


def check_share(name: str, value: object) -> float:
    """`value` as a float strictly between 0 and 1."""
    try:
        share = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        share = float("nan")
    if not 0 < share < 1:
        raise CautiousError(f"{name} is {value!r}; give a number between 0 and 1, such as 0.1.")
    return share
