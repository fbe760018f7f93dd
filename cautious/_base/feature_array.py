"""An array that remembers the backbone that made its rows."""

from typing import Any

import numpy as np


class FeatureArray(np.ndarray):
    """Rows keep their backbone when they are picked, copied, cast, joined or pickled. Anything
    that is computed from them does not.
    """

    backbone: Any = None  # A `BackboneSpec`.
    trained: np.ndarray | None = None  # (n,) bool: rows whose images the backbone was trained on

    def __getitem__(self, index: Any) -> Any:
        picked = super().__getitem__(index)
        if isinstance(picked, FeatureArray) and picked.shape[-1:] == self.shape[-1:]:
            picked.backbone = self.backbone
            if self.trained is not None:
                picked.trained = self.trained[index[:1] if isinstance(index, tuple) else index]
        return picked

    def copy(self, *arguments: Any, **options: Any) -> Any:
        return self._like(super().copy(*arguments, **options))

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return self._like(super().astype(*arguments, **options))

    def take(self, indices: Any, axis: Any = None, *arguments: Any, **options: Any) -> Any:
        if axis != 0 or self.ndim != 2:
            return np.asarray(self).take(indices, axis, *arguments, **options)
        return self[np.arange(len(self)).take(indices, 0, *arguments, **options)]

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return with_backbone, (np.asarray(self), self.backbone, self.trained)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        result = super().__array_function__(function, types, arguments, options)
        if function is np.copy:
            return self._like(result)
        if function in (np.concatenate, np.vstack, np.stack) and arguments:
            return _stacked(result, arguments[0])
        return result

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # Changed in place.
            self.backbone = None
            return self
        return array[()] if return_scalar else array.view(np.ndarray)

    def _like(self, result: np.ndarray) -> "FeatureArray":
        return with_backbone(result, self.backbone, self.trained)


def with_backbone(
    features: np.ndarray, backbone: Any, trained: np.ndarray | None = None
) -> FeatureArray:
    array = features.view(FeatureArray)
    array.backbone, array.trained = backbone, trained
    return array


def _stacked(result: np.ndarray, parts: Any) -> np.ndarray:
    """`result` with the backbone of `parts`, if it is their rows one after another."""
    backbones: list[Any] = [getattr(part, "backbone", None) for part in parts]
    if not all(backbones) or result.shape[1:] != parts[0].shape[-1:]:
        return result
    for backbone in backbones:
        backbones[0].check_same(backbone)
    trained = [
        np.broadcast_to(False if part.trained is None else part.trained, part.shape[:-1]).ravel()
        for part in parts
    ]
    return with_backbone(result, backbones[0], np.concatenate(trained))
