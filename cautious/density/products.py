"""Products of integer rows. Each way is exact, so only the speed depends on the machine."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from cautious._base.devices import cpu_has
from cautious._base.progress import blocks
from cautious._base.tracing import TRACED

FLOAT32_COLUMNS = 1024  # The widest int8 rows whose products float32 holds exactly.
_TILE_VALUES = 1 << 20
_FEW_ROWS = 4  # With so few on one side, a product is bound by reading the other.
_PACKED_PRODUCTS = 1 << 26  # Less work does not repay preparing a factor.
_MOST_EXCESS = 0.05  # Of a factor's values. With more, floats are faster.


def products(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`left @ right.T` for the `values` of two `Rows`: int32, or float64 if wide.

    The result may be written to `out`.
    """
    if len(left) < len(right) and _lacks_vnni(left):  # The smaller side is the one to prepare.
        result = Factor(left).times(right).T
        return result.contiguous() if out is None else out.copy_(result)
    return Factor(right).times(left, out)


def float_products(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """`products` as `dtype`, converted in place where that is as wide."""
    if TRACED.get() and left.dtype == torch.int8:
        # ONNX takes one side as unsigned. With 7 bits there, AVX2 cannot overflow.
        signs = torch.cat([left.float(), -left.float()]).clamp(min=0).to(torch.uint8)
        shape = len(signs), len(right)
        both = torch.onnx.ops.symbolic(
            "MatMulInteger", (signs, right.T), dtype=torch.int32, shape=shape
        )
        return (both[: len(left)] - both[len(left) :]).to(dtype)
    dots = products(left, right)
    if dots.dtype == torch.int32 and dtype == torch.float32:
        return dots.view(dtype).copy_(dots)
    return dots.to(dtype)


@dataclass(frozen=True, eq=False)
class Factor:
    """The right side of any number of `products`."""

    right: Tensor

    def floats(self, left: Tensor, out: Tensor) -> Tensor:
        """As `times`, into an `out` of float32, or of float64 for wide rows."""
        if pairs := self._pairs_for(left):
            return pairs.times(left, out)
        return out.copy_(self.times(left, out.view(torch.int32) if out.itemsize == 4 else out))

    def times(self, left: Tensor, out: Tensor | None = None) -> Tensor:
        right = self.right
        if left.dtype != torch.int8:
            return torch.mm(left.double(), right.double().T, out=out)
        # With one column, `_int_mm` misreads the strides. On CUDA it refuses most shapes.
        possible = left.device.type == "cpu" and left.shape[1] > 1
        if possible and cpu_has("avx512_vnni"):
            return torch._int_mm(left, right.T, out=out)
        out = left.new_empty(len(left), len(right), dtype=torch.int32) if out is None else out
        if pairs := self._pairs_for(left):
            return out.copy_(pairs.times(left, out.view(torch.float32)))
        if _lacks_vnni(left) and len(right) <= _FEW_ROWS and left.numel() >= _TILE_VALUES:
            import numkong  # It reads `left` as it lies, where others would rearrange it.

            dots = numkong.cdist(left.contiguous().numpy(), right.contiguous().numpy(), "dot")
            return out.copy_(torch.from_numpy(np.asarray(dots)))
        if possible and min(len(left), len(right)) == 1:  # Here it is a plain loop.
            return torch._int_mm(left, right.T, out=out)
        return _in_floats(left, right, out)

    def _pairs_for(self, left: Tensor) -> "_Pairs | None":
        large = len(self.right) > _FEW_ROWS and left.numel() * len(self.right) >= _PACKED_PRODUCTS
        return self._pairs if large and _lacks_vnni(left) else None

    @cached_property
    def _pairs(self) -> "_Pairs | None":
        return _Pairs.of(self.right)


@dataclass(frozen=True, eq=False)
class _Pairs:
    """For AVX2, which multiplies bytes of 0 to 255 by signed ones, and adds each two neighbours in
    16 bits. That overflows only where the signed pair's sum is beyond ±128. Such pairs are rare, so
    their excess is taken out, and multiplied as a sparse matrix.
    """

    packed: Tensor  # The rows without their excess, in oneDNN's layout.
    columns: Tensor  # Those that have any excess,
    places: Tensor  # (n_excess,) each one's place among them,
    excess: Tensor  # (n_excess,) float32
    starts: Tensor  # and (n_rows,) where each row's begin.

    @classmethod
    def of(cls, right: Tensor) -> "_Pairs | None":
        """None if this way would be slow, or a sum too large for oneDNN's float32 result."""
        if right.shape[1] % 4 or not hasattr(torch.ops.onednn, "qlinear_prepack"):
            return None
        safe = right.clone(memory_format=torch.contiguous_format)
        pairs = safe.numpy().reshape(-1, 2)
        sums = np.add(*pairs.T, dtype=np.int16)
        at, lengths = np.flatnonzero(np.abs(sums) > 128), right.abs().sum(1, dtype=torch.int32)
        if len(at) > _MOST_EXCESS * right.numel() or 255 * int(lengths.max()) >= 1 << 24:
            return None
        pairs[at, 0] -= (excess := sums[at] - sums[at].clip(-128, 128)).astype(np.int8)
        rows, columns = np.divmod(2 * at, right.shape[1])
        sparse = *np.unique(columns, return_inverse=True), excess.astype(np.float32)
        starts = np.searchsorted(rows, np.arange(len(right)))
        packed = torch.ops.onednn.qlinear_prepack(safe, None)
        return cls(packed, *map(torch.from_numpy, (*sparse, starts)))

    def times(self, left: Tensor, out: Tensor) -> Tensor:
        """Into float32."""
        scales = torch.ones(count := len(self.starts), dtype=torch.float32)
        weights = self.packed, scales, torch.zeros(count, dtype=torch.int64), None
        for block in blocks(len(left), max(256, _TILE_VALUES // max(count, left.shape[1] // 4))):
            shifted, part = left[block].contiguous().view(torch.uint8) ^ 128, out[block]
            dots = torch.ops.onednn.qlinear_pointwise(
                shifted, 1.0, 128, *weights, 1.0, 0, torch.float32, "none", [], ""
            )
            if len(self.excess):
                table = left[block].T.gather(0, self.columns[:, None].expand(-1, len(dots))).float()
                rest = embedding_bag(
                    self.places, table, self.starts, mode="sum", per_sample_weights=self.excess
                )
                part.copy_(rest.T).add_(dots)
            else:
                part.copy_(dots)
        return out


def _lacks_vnni(values: Tensor) -> bool:
    """Whether these are int8 on a CPU that has AVX2, and no better."""
    plain = values.dtype == torch.int8 and values.device.type == "cpu"
    return plain and cpu_has("avx2") and not cpu_has("avx512_vnni")


def _in_floats(left: Tensor, right: Tensor, out: Tensor) -> Tensor:
    # Converting a tile at a time keeps the floats in the cache, which few queries need.
    step = _TILE_VALUES * (64 if left.is_cuda else 1) // min(left.shape[1], FLOAT32_COLUMNS)
    for columns, down in product(blocks(left.shape[1], FLOAT32_COLUMNS), blocks(len(left), step)):
        floats = left[down, columns].float()
        for across in blocks(len(right), step):
            tile = out[down, across]
            part = floats.new_empty(tile.shape)  # `out=` keeps autocast away.
            torch.mm(floats, right[across, columns].float().T, out=part)
            if columns.start:
                tile.add_(part.view(torch.int32).copy_(part))
            else:
                tile.copy_(part)
    return out
