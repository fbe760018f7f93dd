"""Features of every patch of an image. They travel in one wide row, which any store can hold.

The row has the whole image's features, those of each patch in reading order, and the image's size.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cautious._base.arrays import LazyRows, Matrix, take, to_numpy
from cautious._base.devices import CPU
from cautious._base.errors import CautiousError
from cautious._base.progress import blocks
from cautious.features.spec import backbone_of

USUAL_GRID, MAX_GRID = 24, 64  # Patches a side.
SIZE_COLUMNS = 4
SIZE_BASE = 1024  # float16 has no larger whole numbers to spare, so a side takes two digits.
HOW_TO_GET = "give the images with --backbone dinov2 --patches (extract with patches=True)"


class WithPatches(nn.Module):
    """A vision transformer that gives the row, but for the size."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, depth = network, len(network.blocks)
        # Early blocks see texture, and later ones parts. The last sees the object as a whole.
        self.taps = sorted(
            {max(0, depth * quarter // 4 - 1) for quarter in (1, 2, 3)} | {depth - 2}
        )

    def forward(self, images: Tensor) -> Tensor:
        last, taps = self.network.forward_intermediates(images, self.taps, output_fmt="NLC")
        patches: Any = sum(nn.functional.layer_norm(tap.float(), tap.shape[2:]) for tap in taps)
        whole = self.network.forward_head(last).float()
        return torch.cat([whole, (patches / len(taps)).flatten(1)], 1)


def patch_side(network: Any) -> int | None:
    """In pixels. None if the network has no patches to judge."""
    if type(network).__name__ not in ("VisionTransformer", "Eva") or len(network.blocks) < 2:
        return None
    height, width = network.patch_embed.patch_size
    return (
        height if height == width and type(network.patch_embed).__name__ == "PatchEmbed" else None
    )


def size_columns(sizes: Any) -> np.ndarray:
    """(n, `SIZE_COLUMNS`) float16 for each image's width and height."""
    return np.hstack(np.divmod(np.array(sizes), SIZE_BASE)).astype(np.float16)


def wide_width(width: int, grid: int) -> int:
    return width * (1 + grid**2) + SIZE_COLUMNS


def whole_width(wide: int, grid: int) -> int:
    return max(1, (wide - SIZE_COLUMNS) // (1 + grid**2))


def parts(row: Tensor, grid: int) -> tuple[Tensor, Tensor, Tensor]:
    """The whole image's features, the patches' (grid², n_features), and its width and height."""
    width, size = whole_width(len(row), grid), row[-SIZE_COLUMNS:]
    return row[:width], row[width:-SIZE_COLUMNS].reshape(-1, width), size[:2] * SIZE_BASE + size[2:]


class PatchedRows(LazyRows):
    """Wide rows. To all that needs no patches, they are the whole images' features."""

    def __init__(self, wide: Matrix, grid: int) -> None:
        self.wide, self.grid, self.shape = wide, grid, (len(wide), whole_width(wide.shape[1], grid))
        self.trained = getattr(wide, "trained", None)
        if wide.shape[1] != wide_width(self.shape[1], grid):
            raise CautiousError(
                f"these rows lack the {grid} × {grid} patches that the model judges; give the "
                "images, or extract them with backbone=model.backbone_."
            )

    def read(self, positions: np.ndarray) -> np.ndarray:
        return self._whole[positions]

    def patches(self, position: int, device: torch.device = CPU) -> tuple[Tensor, Tensor]:
        """One image's, and its size."""
        return parts(take(self.wide, np.array([position]), device)[0].float(), self.grid)[1:]

    @cached_property
    def _whole(self) -> np.ndarray:
        whole = np.empty(self.shape, dtype=np.float32)
        for block in blocks(len(self), 64):
            whole[block] = to_numpy(self.wide[block][:, : self.shape[1]])
        return whole


def without_patches(x: Any) -> Any:
    """The whole images' features, for rows that know their backbone."""
    spec = backbone_of(x)
    return PatchedRows(x, spec.patches) if spec and spec.patches else x
