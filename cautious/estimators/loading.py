"""From a model file to the estimator that saved it."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from cautious._base.errors import CautiousError
from cautious.estimators.base import SetClassifier
from cautious.estimators.classifier import CautiousClassifier
from cautious.estimators.wrapper import ConformalClassifier
from cautious.model import file


def load(path: str | PathLike[str], device: str = "auto") -> SetClassifier:
    """The `CautiousClassifier` or `ConformalClassifier` at `path`.

    Loading runs no code from the file, so a subclass of yours must be defined or imported first.
    """
    model, subclass = file.load(Path(path), device)
    kind = ConformalClassifier if model.settings.wraps else CautiousClassifier
    if subclass is None:
        return kind._around(model, {})
    found = [one for one in _subclasses(kind) if one.__qualname__ == subclass.name]
    if len({one.__module__ for one in found}) != 1:
        problem = "several modules define" if found else "this program does not define"
        raise CautiousError(
            f"{path} was saved by a {subclass.name}, a subclass that {problem}; load it from "
            "Python, after importing the one module that defines it."
        )
    return found[-1]._around(model, subclass.settings)


def _subclasses(kind: type[SetClassifier]) -> Iterator[type[SetClassifier]]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)
