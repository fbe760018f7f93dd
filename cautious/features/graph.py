"""A network as an ONNX graph, and in int8 on ONNX Runtime."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from xxhash import xxh3_64_hexdigest

from cautious._base import tensor_file
from cautious._base.errors import CautiousError
from cautious._base.files import changing
from cautious._base.graphs import session, traced
from cautious.features.integers import in_integers, pictures
from cautious.features.spec import BackboneSpec
from cautious.features.transformer import fold_blocks

_KIND, _VERSION, _REMEDY = "int8 network", 1, "delete it"


def graph_of(network: nn.Module, spec: BackboneSpec) -> onnx.ModelProto:
    """From `pixels`, one normalised image with its channels first, to `row`. It folds `network`."""
    fold_blocks(network, onednn=False, plain=True)
    example = torch.zeros(1, 3, spec.transform.height, spec.transform.width)
    return traced(nn.Sequential(network), spec.name, {"pixels": example}, ["row"])


class IntegerNetwork:
    """It runs on the CPU on every machine, so that its rounding is the same. An image goes through
    alone, because it sets its own scales.
    """

    def __init__(
        self, network: nn.Module, spec: BackboneSpec, prepare: Callable[[Tensor], Tensor]
    ) -> None:
        """`prepare` normalises (n, height, width, 3) uint8."""

        def convert() -> bytes:
            drawn = pictures(spec.transform.height, spec.transform.width)
            samples = (prepare(torch.from_numpy(one)[None]).contiguous().numpy() for one in drawn)
            if (rounded := in_integers(graph_of(network, spec), samples)) is None:
                raise CautiousError(
                    f"{spec.name} has no layers that can run in int8; leave out the precision."
                )
            return rounded.SerializeToString()

        kind = (
            f"{spec.architecture} {spec.digest} {spec.transform}{' patches' * bool(spec.patches)}"
        )
        name = xxh3_64_hexdigest(kind.encode())
        self.graph = _cached(Path(torch.hub.get_dir(), "cautious", f"{name}.safetensors"), convert)
        self._session = cache(partial(session, self.graph))

    def __call__(self, images: Tensor) -> Tensor:
        run, batch = self._session(torch.get_num_threads()).run, images.contiguous().numpy()
        return torch.from_numpy(np.concatenate([run(None, {"pixels": x[None]})[0] for x in batch]))


def _cached(path: Path, make: Callable[[], bytes]) -> bytes:
    """A second process waits for the first. Where nothing can be written, each makes its own."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(changing(path))
        with (
            suppress(CautiousError, OSError),
            tensor_file.reading(path, _KIND, _VERSION, _REMEDY) as (_, tensors),
        ):
            return tensors["graph"].numpy().tobytes()
        tensor = torch.frombuffer(bytearray(graph := make()), dtype=torch.uint8)
        with suppress(CautiousError, OSError):
            tensor_file.write(path, _KIND, _VERSION, None, {"graph": tensor})
        return graph
