"""The fused head's part of the model file."""

import math
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from cautious._base.tensor_file import expect, named, table, within
from cautious.density.covariance import Covariance, folded
from cautious.density.gaussian import Gaussians
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows
from cautious.heads.blend import Blend
from cautious.heads.fused import FusedHead
from cautious.heads.gate import Gate, Scale

_SCALES = ("log_sum", "closeness", "both", "log_total")


def pack_fused(head: FusedHead, tensors: dict[str, Tensor]) -> dict[str, Any]:
    covariance = head.gaussians.covariance
    tensors |= named("fused.root", covariance.root) | named("fused.means", head.gaussians.means)
    tensors["fused.sample"] = torch.from_numpy(covariance.sample)
    scales = [getattr(head.gate, name) for name in _SCALES]
    tensors["fused.scales"] = torch.tensor(scales, dtype=torch.float64)
    return asdict(head.blend) | {
        "freedom": covariance.freedom,
        "ridge": covariance.ridge,
        "shrinkage": covariance.shrinkage,
        "first_level": head.gate.levels[0],
        "second_level": head.gate.levels[1],
    }


def unpack_fused(
    contents: dict[str, Any], tensors: dict[str, Tensor], density: KernelDensity
) -> FusedHead:
    root, means = (
        table(Rows, f"fused.{name}", tensors).to(density.device) for name in ("root", "means")
    )
    sample, scales = tensors["fused.sample"], tensors["fused.scales"]
    width, planes = folded(density.space.centre[None]).shape[1], 1 if density.rows.wide else 2
    numbers = {name: float(value) for name, value in contents.items()}
    sound = (
        root.values.dtype == means.values.dtype == density.rows.values.dtype
        and root.values.shape == (planes * width, width)
        and means.values.shape == (len(density.counts), width)
        and sample.ndim == 1
        and within(sample, len(density.rows))
        and len(sample) > 0
        and (sample.diff() > 0).all()
        and scales.shape == (len(_SCALES), 2)
        and (scales[:, 0].isfinite() & (scales[:, 1] > 0)).all()
        and all(map(math.isfinite, numbers.values()))
        and min(numbers["kde"], numbers["distance"], numbers["freedom"]) > 0
    )
    expect(sound, "its Gaussians are off")
    covariance = Covariance(
        root, sample.numpy(), int(numbers["freedom"]), numbers["ridge"], numbers["shrinkage"]
    )
    named_scales = dict(zip(_SCALES, map(Scale._make, scales.tolist()), strict=True))
    return FusedHead(
        density,
        Gaussians(covariance, means),
        Blend(numbers["kde"], numbers["distance"], numbers["spread"]),
        Gate(**named_scales, levels=(numbers["first_level"], numbers["second_level"])),
    )
