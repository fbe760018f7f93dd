"""A frozen network, ready to turn pixels into features."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cautious._base.devices import (
    CPU,
    cpu_has,
    fast_bfloat16,
    full_precision,
    pick_device,
    within_memory,
)
from cautious._base.errors import CautiousError, check_choice
from cautious.features import patches, small_cnn
from cautious.features.spec import (
    ALIASES,
    DEFAULT_BACKBONE,
    RESIZES,
    BackboneSpec,
    Transform,
    full_name,
)
from cautious.sources.source import SPLIT, TEST, TRAIN, TRAINED, VAL, Source

PRECISIONS = ("auto", "float32", "bfloat16", "int8")
_BATCH_SIZES = {"cuda": 128, "mps": 32, "cpu": 4}  # On a CPU, activations should fit in the cache.
_CROP_MODES = {"center": "crop", "border": "pad", "squash": "squash"}
_MPS_TURN = Lock()  # torch crashes if two threads use MPS at once.


@dataclass(frozen=True)
class BackboneChoice:
    """What the user asked for. None means as `like` has it, or else the default."""

    name: str | None = None
    weights: str | Path | None = None
    resize: str | None = None
    precision: str = "auto"
    device: str = "auto"
    like: BackboneSpec | None = None
    size: int | None = None  # The side of the network's input, in pixels.
    patches: bool | str | None = None  # "auto" wherever the network and the resizing allow.


class Encoder:
    """Images to features. It is loaded once, and any number of threads can call it."""

    def __init__(self, choice: BackboneChoice) -> None:
        self.device = pick_device(choice.device)
        network, self.spec, self.seen = plain_network(choice)
        self.precision = "int8" if self.spec.int8 else choice.precision
        self.network: Callable[[Tensor], Tensor]
        if self.spec.int8:
            self.device, self.dtype = CPU, torch.float32
            self.network = in_int8(network, self.spec)
        else:
            from cautious.features.folding import fold

            fast = choice.precision == "auto" and fast_bfloat16(self.device)
            self.dtype = torch.bfloat16 if fast or choice.precision == "bfloat16" else torch.float32
            fold(network, self.device, self.dtype)
            self.network = network.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batch_size = _BATCH_SIZES[self.device.type]
        # Having freed a block this large, glibc keeps smaller ones for reuse. Otherwise it hands
        # every layer's output back to the system, and a tenth of the time goes into page faults.
        np.empty(31 << 20, dtype=np.uint8)

    @property
    def int8_is_faster(self) -> bool:
        """Than the precision that was left to it. Beside fast bfloat16 it gains far less."""
        slow = (self.precision, self.device.type, self.dtype) == ("auto", "cpu", torch.float32)
        return slow and cpu_has("avx2")

    def marked(self, source: Source) -> Source:
        """Notes which images the backbone was trained on, if it knows. Where there is no val
        split, the training images that it did not see become one.
        """
        if self.seen is None or source.locations is None:
            return source
        trained, splits = (
            np.isin(small_cnn.fingerprints(source.locations), self.seen),
            source.splits(),
        )
        if not trained.any():
            return source
        if not (splits == VAL).any():
            splits = np.where(trained, TRAIN, np.where(splits == TEST, TEST, VAL))
        return replace(
            source, columns=source.columns | {SPLIT: splits, TRAINED: np.where(trained, "yes", "")}
        )

    @torch.inference_mode()
    def __call__(self, images: list[np.ndarray]) -> np.ndarray:
        """(n, n_features) float16 from images of (height, width, 3) uint8."""

        def features(part: slice) -> Tensor:
            shape, pinned = (len(images[part]), *images[0].shape), self.device.type == "cuda"
            batch = torch.empty(shape, dtype=torch.uint8, pin_memory=pinned)
            np.stack(images[part], out=batch.numpy())
            batch = batch.to(self.device, non_blocking=pinned)
            return self.network(normalized(batch, self.spec.transform).to(self.dtype)).half()

        with _MPS_TURN if self.device.type == "mps" else nullcontext(), full_precision():
            result = within_memory(features, 0, len(images)).numpy(force=True)
        if result.ndim != 2 or not np.isfinite(result).all():
            raise CautiousError(
                f"{self.spec.name} does not give one row of finite float16 features for each "
                "image; check its weights, or choose another backbone."
            )
        if self.spec.patches:
            sizes = [getattr(image, "original", image.shape[1::-1]) for image in images]
            return np.hstack([result, patches.size_columns(sizes)])
        return result


def plain_network(choice: BackboneChoice) -> tuple[nn.Module, BackboneSpec, np.ndarray | None]:
    """In float32 on the CPU. Also the images that it was trained on, if it knows them."""
    from cautious.features.weights import create_network, digest, set_size

    check_choice("precision", choice.precision, PRECISIONS)
    check_choice("resize", choice.resize or "crop", RESIZES)
    like, seen = choice.like, None
    name, weights = choice.name or (like.name if like else DEFAULT_BACKBONE), choice.weights
    size = choice.size or (like.transform.height if like else _usual_size(name))
    if choice.size is not None and not (isinstance(size, Integral) and choice.size > 0):
        raise CautiousError(f"size is {choice.size!r}; give a number of pixels, such as 224.")
    name = full_name(name)
    if not weights and Path(name).is_file():
        name, weights = small_cnn.NAME, name
    elif not weights and like and like.name == name:
        weights = like.weights
    weights = str(Path(weights).resolve()) if weights else None
    if name == small_cnn.NAME:
        trained = small_cnn.Trained.load(Path(weights or name))
        network: nn.Module = trained.network.body
        transform, seen = small_cnn.transform(trained.side), trained.seen
        if choice.size not in (None, trained.side):
            raise CautiousError(
                f"this backbone was trained at {trained.side} pixels; leave out the size."
            )
    else:
        network = create_network(name, weights)
        transform = _transform(network)
    resize = choice.resize or (None if like or name == small_cnn.NAME else "squash")
    if like and not resize:
        transform = like.transform
    if side := _patch_side(choice, network, name, resize or transform.resize):
        size = size if choice.size or like else patches.USUAL_GRID * side
    if size and size != transform.height:
        width = round(size * transform.width / transform.height)
        transform = replace(transform, height=int(size), width=width)
    if resize in ("pad", "squash"):
        transform = replace(transform, resize=str(resize), crop_pct=1.0)
    grid = transform.height // side if side else 0
    if side and (transform.height % side or not 3 <= grid <= patches.MAX_GRID):
        raise CautiousError(
            f"for patches, the size must be a multiple of {side} from {3 * side} to "
            f"{patches.MAX_GRID * side}; give such a --size, or --no-patches."
        )
    int8 = like.int8 if like and choice.precision == "auto" else choice.precision == "int8"
    spec = BackboneSpec(name, weights, digest(network), transform, int8, grid)
    if like and not like.same_as(spec):
        raise CautiousError(
            f"the model was fitted on {like}, and this is {spec}; leave out --backbone, --size, "
            "--resize, --patches and --precision. If the weights file moved, give it with "
            "--weights."
        )
    if name != small_cnn.NAME:
        set_size(network, name, transform.height, transform.width, choice.size is not None)
    network = patches.WithPatches(network) if grid else network
    return network.eval().requires_grad_(False), spec, seen


def in_int8(network: nn.Module, spec: BackboneSpec) -> Any:
    """An `IntegerNetwork`. ONNX is imported only for this."""
    from cautious.features.graph import IntegerNetwork

    return IntegerNetwork(network, spec, partial(normalized, transform=spec.transform))


def normalized(pixels: Tensor, transform: Transform) -> Tensor:
    """(n, 3, height, width) float32, channels last, from (n, height, width, 3) uint8."""
    # Whole image rows broadcast several times faster than three channels.
    mean, std = (
        torch.tensor(values * transform.width, device=pixels.device) * 255
        for values in (transform.mean, transform.std)
    )
    return pixels.flatten(2).float().sub_(mean).div_(std).view(pixels.shape).permute(0, 3, 1, 2)


def _patch_side(choice: BackboneChoice, network: nn.Module, name: str, resize: str) -> int | None:
    """In pixels, if there are to be patches."""
    wanted = choice.like and choice.like.patches if choice.patches is None else choice.patches
    side = patches.patch_side(network) if wanted and resize == "squash" else None
    if wanted == "auto":
        return None if side and choice.size and choice.size % side else side
    if wanted and not side:
        raise CautiousError(
            f"patches need a plain vision transformer that sees the whole frame, and this is "
            f"{name} with resize {resize}; use --backbone dinov2, and leave out --resize."
        )
    return side


def _usual_size(name: str) -> int | None:
    return ALIASES.get(name.lower(), (name, None))[1]


def _transform(network: nn.Module) -> Transform:
    """The transform that the weights name."""
    config = network.pretrained_cfg
    assert isinstance(config, dict)
    channels, height, width = config["input_size"]
    if channels != 3:
        raise CautiousError(f"this backbone takes {channels} channels; choose one for RGB images.")
    return Transform(
        height,
        width,
        _CROP_MODES[config.get("crop_mode") or "center"],
        float(config["crop_pct"]),
        config["interpolation"],
        tuple(config["mean"]),
        tuple(config["std"]),
    )
