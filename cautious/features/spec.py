"""The record of how features were made, which travels with stores, arrays and models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError, check_choice

DEFAULT_BACKBONE = "inception_v3.tv_in1k"
RESIZES = ("crop", "pad", "squash")
MAX_INPUT_SIDE = 4096


@dataclass(frozen=True)
class Transform:
    """How an image becomes the network's input."""

    height: int
    width: int
    resize: str  # One of `RESIZES`.
    crop_pct: float  # The share of each side that is kept after that.
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        check_choice("resize", self.resize, RESIZES)
        if not (0 < self.height <= MAX_INPUT_SIDE and 0 < self.width <= MAX_INPUT_SIDE):
            raise CautiousError(f"a backbone's input is limited to {MAX_INPUT_SIDE} pixels a side.")


@dataclass(frozen=True)
class BackboneSpec:
    name: str
    weights: str | None  # The local file, if the weights did not come from timm's hub.
    digest: str  # Of the weights' values.
    transform: Transform

    @classmethod
    def from_json(cls, record: dict[str, Any] | None) -> "BackboneSpec | None":
        if record is None:
            return None
        statistics = {name: tuple(record["transform"][name]) for name in ("mean", "std")}
        transform = Transform(**record["transform"] | statistics)
        return cls(record["name"], record["weights"], record["digest"], transform)

    def __str__(self) -> str:
        return f"{self.name} (weights {self.digest[:8]}, resize {self.transform.resize})"

    def same_as(self, other: "BackboneSpec") -> bool:
        return (self.digest, self.transform) == (other.digest, other.transform)

    def check_same(self, other: "BackboneSpec | None") -> None:
        """Refuse features that are known to come from another backbone or transform."""
        if other is not None and not self.same_as(other):
            raise CautiousError(
                f"these features come from {other}, and the model's from {self}; give the images "
                "themselves, or extract them again with the model's backbone."
            )


class FeatureArray(np.ndarray):
    """Features that know their backbone. Chosen rows still do; anything computed does not."""

    backbone: BackboneSpec | None = None
    trained: np.ndarray | None = None  # (n,) bool: rows whose images the backbone was trained on

    def __getitem__(self, index: Any) -> Any:
        picked = super().__getitem__(index)
        if isinstance(picked, FeatureArray) and picked.shape[-1:] == self.shape[-1:]:
            picked.backbone = self.backbone
            if self.trained is not None:
                picked.trained = self.trained[index[:1] if isinstance(index, tuple) else index]
        return picked

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:  # Changed in place.
            self.backbone = None
            return self
        return array[()] if return_scalar else array.view(np.ndarray)


def with_backbone(features: np.ndarray, backbone: BackboneSpec | None) -> FeatureArray:
    array = features.view(FeatureArray)
    array.backbone = backbone
    return array


def check_untrained(x: Any) -> None:
    """Refuse to set thresholds on images that the backbone is known to have been trained on."""
    if backbone_of(x) and x.trained is not None and x.trained.any():
        raise CautiousError(
            f"the backbone was trained on {x.trained.sum():,} of the images that would set the "
            "thresholds, so sets would cover too little; give others with --holdout (holdout=)."
        )


def backbone_of(x: Any) -> BackboneSpec | None:
    backbone = getattr(x, "backbone", None)
    return backbone if isinstance(backbone, BackboneSpec) else None
