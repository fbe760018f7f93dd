"""timm's plain vision transformers, DINOv2 among them, in fewer and faster steps."""

from typing import Any

import torch
from timm.layers import Attention, LayerScale, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, scaled_dot_product_attention

from cautious.features.packing import Layouts
from cautious.features.patches import WithPatches

_MOST_PLAIN_TOKENS = 2048  # Plain attention holds tokens × tokens values for each head.


class PackedLinear(nn.Module):
    """A layer times `gain`, with its GELU or its residual. With `onednn` that is one call, on
    weights that are put into its layout once and not for every batch.
    """

    def __init__(self, layer: nn.Linear, gain: Tensor | float, onednn: bool) -> None:
        super().__init__()
        bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
        self.weight = nn.Parameter((layer.weight.T * gain).T.contiguous(), requires_grad=False)
        self.bias = nn.Parameter(bias * gain, requires_grad=False)
        self.onednn, self.layouts = onednn, Layouts()

    def forward(self, tokens: Tensor, residual: Tensor | None = None, act: bool = False) -> Tensor:
        if not self.onednn:
            result = linear(tokens, self.weight, self.bias)
            return gelu(result) if act else result if residual is None else result.add_(residual)
        ops = torch.ops.mkldnn
        packed = self.layouts.get(
            tokens, lambda: ops._reorder_linear_weight(self.weight, tokens.shape[:2].numel())
        )
        if residual is not None:
            return ops._linear_pointwise.binary(tokens, residual, packed, self.bias, "add")
        step = "gelu" if act else "none"
        return ops._linear_pointwise(tokens, packed, self.bias, step, [], "none")


class FoldedBlock(nn.Module):
    """A `Block` with its scales in its weights. It may pass on only its first `kept` tokens."""

    def __init__(self, block: Any, onednn: bool, plain: bool, kept: int | None) -> None:
        super().__init__()
        attention, mlp = block.attn, block.mlp
        self.heads, self.plain, self.kept = attention.num_heads, plain, kept
        self.norm1, self.norm2 = block.norm1, block.norm2
        gains = torch.ones(3, attention.qkv.out_features // 3)
        gains[0] = attention.scale
        self.qkv = PackedLinear(attention.qkv, gains.flatten(), onednn)
        self.proj = PackedLinear(attention.proj, getattr(block.ls1, "gamma", 1.0), onednn)
        self.fc1 = PackedLinear(mlp.fc1, 1.0, onednn)
        self.fc2 = PackedLinear(mlp.fc2, getattr(block.ls2, "gamma", 1.0), onednn)

    def forward(self, tokens: Tensor) -> Tensor:
        parts = (
            self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        plain = self.plain and tokens.shape[1] <= _MOST_PLAIN_TOKENS
        queries, keys, values = parts.contiguous() if plain else parts
        queries, tokens = queries[:, :, : self.kept], tokens[:, : self.kept].contiguous()
        if plain:
            mixed = (queries @ keys.transpose(2, 3)).softmax(-1) @ values
        else:
            mixed = scaled_dot_product_attention(queries, keys, values, scale=1.0)
        tokens = self.proj(mixed.transpose(1, 2).flatten(2), tokens)
        return self.fc2(self.fc1(self.norm2(tokens), act=True), tokens)


def fold_blocks(network: Any, onednn: bool, plain: bool) -> None:
    """In place. `plain` attention is two products and a softmax, in place of the fused call."""
    network = network.network if isinstance(network, WithPatches) else network
    if type(network) is not VisionTransformer:
        return
    # Where the features are the class token's, the last block need not work out the others.
    by_token = network.global_pool == "token" and network.attn_pool is None
    for number, block in enumerate(network.blocks):
        if _is_ordinary(block):
            kept = 1 if by_token and number == len(network.blocks) - 1 else None
            network.blocks[number] = FoldedBlock(block, onednn, plain, kept)


def _is_ordinary(block: Any) -> bool:
    if (type(block), type(getattr(block, "attn", None))) != (Block, Attention):
        return False
    attention, mlp = block.attn, block.mlp
    if type(mlp) is not Mlp or type(mlp.act) is not nn.GELU or mlp.act.approximate != "none":
        return False
    extras = attention.q_norm, attention.k_norm, attention.norm, mlp.norm
    return (
        all(type(layer) is nn.Identity for layer in extras)
        and all(type(scale) in (LayerScale, nn.Identity) for scale in (block.ls1, block.ls2))
        and getattr(attention, "gate", None) is None
    )
