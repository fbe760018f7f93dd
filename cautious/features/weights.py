"""A timm network with the right weights in it."""

from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import constants, try_to_load_from_cache
from timm.models import load_state_dict
from torch import nn
from xxhash import xxh3_64_intdigest

from cautious._base.errors import CautiousError, cause, listing
from cautious.features.spec import ALIASES

_AUXILIARY_HEAD = "AuxLogits"
# Behind a mirror this is often set to decades, on which the hub's client overflows as it connects.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)


def check_name(name: str) -> None:
    if ":" not in name and not timm.is_model(name):
        raise CautiousError(
            f"timm has no model {name!r}; use {' or '.join(ALIASES)}, or a name from "
            "timm.list_pretrained()."
        )


def create_network(name: str, weights: str | None) -> nn.Module:
    """Without its classifier, with weights from timm's hub or from the local file `weights`."""
    check_name(name)
    try:
        # Layers draw random weights before they are given theirs.
        with torch.random.fork_rng(devices=[]):
            network = timm.create_model(
                name,
                pretrained=weights is None,
                pretrained_cfg_overlay=_downloaded(name),
                num_classes=0,
            )
    except Exception as error:  # The hub, HTTP and timm each have kinds of their own.
        raise CautiousError(
            f"could not get the weights of {name} ({cause(error)[:200]}); check the name and the "
            "connection, or give a local file with --weights."
        ) from error
    if weights is not None:
        heads = network.pretrained_cfg.get("classifier") or ()
        heads = (heads,) if isinstance(heads, str) else heads
        load_weights(network, name, Path(weights), (*heads, _AUXILIARY_HEAD))
    return network


def _downloaded(name: str) -> dict[str, Any] | None:
    """Names the commit whose weights are here. For a branch, timm would first ask the hub."""
    config = None if ":" in name else timm.models.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id or config.hf_hub_filename:
        return None
    repository, _, revision = config.hf_hub_id.partition("@")
    path = try_to_load_from_cache(repository, "model.safetensors", revision=revision or None)
    commit = Path(path).parent.name if isinstance(path, str) else None
    return {"hf_hub_id": f"{repository}@{commit}"} if commit else None


def load_weights(network: nn.Module, name: str, path: Path, heads: tuple[str, ...]) -> None:
    """timm would leave random weights where a file lacks keys, so they are compared here."""
    if not path.is_file():
        raise CautiousError(f"there is no weights file at {path}; give its place with --weights.")
    try:
        given = load_state_dict(str(path), weights_only=True)
        shapes = {key: value.shape for key, value in given.items()}
    except Exception as error:  # Unpickling raises almost anything.
        raise CautiousError(
            f"{path} holds no plain weights ({cause(error)[:200]}); save a state dict as "
            "safetensors."
        ) from error
    needed = network.state_dict()
    prefixes = tuple(f"{head}." for head in heads)
    wrong = [key for key, value in needed.items() if shapes.get(key) != value.shape]
    wrong += [key for key in given if key not in needed and not key.startswith(prefixes)]
    if wrong := [key for key in wrong if not key.endswith("num_batches_tracked")]:
        raise CautiousError(
            f"the keys of {path} do not match {name}: {listing(wrong, 3)} are missing, extra or of "
            "another shape. Name the model that they belong to with --backbone."
        )
    network.load_state_dict({key: given.get(key, value) for key, value in needed.items()})


def set_size(network: nn.Module, name: str, height: int, width: int, try_it: bool) -> None:
    """In place. Convolutions take any size as they are; position embeddings are resampled."""
    config: Any = network.pretrained_cfg
    if (height, width) == tuple(config["input_size"][1:]):
        return
    try:
        if resizer := getattr(network, "set_input_size", None):
            resizer(img_size=(height, width))
        if try_it:
            with torch.inference_mode():
                network.eval()(torch.zeros(1, 3, height, width))
    except Exception as error:  # Layers assert, divide by zero, or refuse a shape.
        raise CautiousError(
            f"{name} cannot take a size of {height} pixels ({cause(error)[:120]}); leave the size "
            f"out, or try one near its own {config['input_size'][1]}."
        ) from error


def digest(network: nn.Module) -> str:
    """Follows from the weights' values alone, because timm may rename or reorder layers."""
    tensors = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
    hashes = [xxh3_64_intdigest(tensor.float().contiguous().numpy().data) for tensor in tensors]
    return f"{sum(hashes) % 2**64:016x}"
