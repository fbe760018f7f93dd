"""The same network in fewer steps: batch norm and ReLU folded into the convolution before them."""

from typing import Any

import torch
from timm.layers import BatchNormAct2d, ConvNormAct
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from cautious._base.devices import cpu_has
from cautious.features.packing import Layouts, can_pack
from cautious.features.transformer import fold_blocks


class PackedConvReLU(nn.Module):
    """One oneDNN call, on weights that are put into its layout once and not for every batch."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution, self.layouts = convolution, Layouts()

    def forward(self, images: Tensor) -> Tensor:
        layer, ops = self.convolution, torch.ops.mkldnn
        geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        packed = self.layouts.get(
            images,
            lambda: ops._reorder_convolution_weight(layer.weight, *geometry, list(images.shape)),
        )
        return ops._convolution_pointwise(images, packed, layer.bias, *geometry, "relu", [], "")


def fold(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """In place, for vision transformers and for timm's `ConvNormAct` blocks, of which the Inception
    networks consist. The network is then to be moved to `device` and `dtype`.
    """
    on_cpu, rounded = device.type == "cpu", dtype == torch.bfloat16
    onednn = on_cpu and cpu_has("avx512_bf16" if rounded else "avx2") and can_pack()
    # Without AMX, torch's fused attention in bfloat16 takes over twice as long as plain products.
    fold_blocks(network, onednn, plain=on_cpu and rounded and not cpu_has("amx_bf16"))
    blocks: list[Any] = list(network.modules())
    for block in blocks:
        if type(block) is ConvNormAct and (type(block.conv), type(block.bn)) == (
            nn.Conv2d,
            BatchNormAct2d,
        ):
            block.conv, block.bn = fuse_conv_bn_eval(block.conv, block.bn), block.bn.act
            if onednn and type(block.bn) is nn.ReLU and block.conv.padding_mode == "zeros":
                block.conv, block.bn = PackedConvReLU(block.conv), nn.Identity()
