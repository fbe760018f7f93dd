"""The record of how features were made, which travels with stores, arrays and models."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cautious._base.errors import CautiousError, check_choice

DEFAULT_BACKBONE = "inception_v3.tv_in1k"
# Short names, each for a timm model and an input size.
ALIASES = {
    "dinov2": ("vit_small_patch14_dinov2.lvd142m", 224),
    "dinov2-base": ("vit_base_patch14_dinov2.lvd142m", 224),
}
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

    @property
    def scaled(self) -> tuple[int, int]:
        """The height and the width that an image is resized to, or to cover or to fit within."""
        return math.floor(self.height / self.crop_pct), math.floor(self.width / self.crop_pct)

    @property
    def choice(self) -> str:
        """The `resize` that asks for it."""
        return self.resize if self.crop_pct == 1 else "crop"

    @property
    def padding(self) -> tuple[int, ...]:
        return tuple(round(255 * mean) for mean in self.mean)


@dataclass(frozen=True)
class BackboneSpec:
    name: str
    weights: str | None  # The local file, if the weights did not come from timm's hub.
    digest: str  # Of the weights' values.
    transform: Transform
    int8: bool = False  # Such features are too unlike the others to be mixed with them.
    patches: int = 0  # How many a side, if their features follow the whole image's.

    @classmethod
    def from_json(cls, record: dict[str, Any] | None) -> "BackboneSpec | None":
        if record is None:
            return None
        statistics = {name: tuple(record["transform"][name]) for name in ("mean", "std")}
        transform = Transform(**record["transform"] | statistics)
        kinds = bool(record.get("int8")), int(record.get("patches", 0))
        return cls(record["name"], record["weights"], record["digest"], transform, *kinds)

    def __str__(self) -> str:
        shape = f"size {self.transform.height}, resize {self.transform.resize}"
        shape += ", in int8" * self.int8 + ", with patches" * bool(self.patches)
        return f"{self.name} (weights {self.digest[:8]}, {shape})"

    @property
    def architecture(self) -> str:
        """Two can take the same weights, as a network and its quickgelu twin do."""
        return self.name.rpartition("/")[2].partition(".")[0]

    def same_as(self, other: "BackboneSpec") -> bool:
        ours, theirs = (
            (s.architecture, s.digest, s.transform, s.int8, s.patches) for s in (self, other)
        )
        return ours == theirs

    def is_named(self, name: str) -> bool:
        """Whether `name` asks for it: with or without its tag, or by its file."""
        name = full_name(name)
        return (
            self.name in (name, name.partition(".")[0])
            or self.name.partition(".")[0] == name
            or self.weights == str(Path(name).resolve())
        )

    def check_same(self, other: "BackboneSpec | None") -> None:
        """Refuse features that are known to come from another backbone or transform."""
        if other is not None and not self.same_as(other):
            raise CautiousError(
                f"these features come from {other}, and the model's or the others from {self}; "
                "give the images themselves, or extract them all with one backbone."
            )


def full_name(name: str) -> str:
    return ALIASES.get(name.lower(), (name,))[0]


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
