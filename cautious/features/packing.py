"""Weights in oneDNN's own layout, so that they are not rearranged for every batch."""

from collections.abc import Callable

import torch
from torch import Tensor

# These operators are private, so a release of torch may lack them.
_OPERATORS = (
    "_convolution_pointwise",
    "_get_mkldnn_serialized_md",
    "_linear_pointwise",
    "_reorder_convolution_weight",
    "_reorder_linear_weight",
)


def can_pack() -> bool:
    return all(hasattr(torch.ops.mkldnn, name) for name in _OPERATORS)


class Layouts:
    """One layer's weights. The layout that oneDNN wants can depend on the input's shape and on the
    number of threads, and with another one a network is several times slower.
    """

    def __init__(self) -> None:
        self._by_use: dict[tuple[int, ...], Tensor] = {}
        self._by_layout: dict[bytes, Tensor] = {}

    def get(self, inputs: Tensor, pack: Callable[[], Tensor]) -> Tensor:
        use = torch.get_num_threads(), *inputs.shape
        if use not in self._by_use:
            packed = pack()
            layout = torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._by_use[use] = self._by_layout.setdefault(layout, packed)
        return self._by_use[use]
