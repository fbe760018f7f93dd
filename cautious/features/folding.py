"""The same network in fewer steps: batch norm and ReLU folded into the convolution before them."""

from typing import Any

import torch
from timm.layers import BatchNormAct2d, ConvNormAct
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class PackedConvReLU(nn.Module):
    """One oneDNN call, on weights that are put into its layout once and not for every batch."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution, self.packed = convolution, None

    def forward(self, images: Tensor) -> Tensor:
        layer, ops = self.convolution, torch.ops.mkldnn
        geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        if self.packed is None:
            self.packed = ops._reorder_convolution_weight(
                layer.weight, *geometry, list(images.shape)
            )
        return ops._convolution_pointwise(
            images, self.packed, layer.bias, *geometry, "relu", [], ""
        )


def fold(network: nn.Module, onednn: bool) -> None:
    """In place, for timm's `ConvNormAct` blocks, of which the Inception networks consist."""
    blocks: list[Any] = list(network.modules())
    for block in blocks:
        if type(block) is ConvNormAct and (type(block.conv), type(block.bn)) == (
            nn.Conv2d,
            BatchNormAct2d,
        ):
            block.conv, block.bn = fuse_conv_bn_eval(block.conv, block.bn), block.bn.act
            if onednn and type(block.bn) is nn.ReLU and block.conv.padding_mode == "zeros":
                block.conv, block.bn = PackedConvReLU(block.conv), nn.Identity()
