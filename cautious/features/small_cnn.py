"""The small network of "Cautious Deep Learning", section 7, and its file."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from xxhash import xxh3_64_intdigest

from cautious._base import tensor_file
from cautious.features.decode import open_file
from cautious.features.spec import Transform
from cautious.sources.source import Location, Member

NAME, KIND, VERSION = "small-cnn", "backbone", 1
MIN_SIDE, MAX_SIDE = 32, 512
_CHANNELS = (3, 32, 64, 96, 128, 128)
_FEATURES = 256


class SmallCNN(nn.Module):
    """Five convolutions and two dense layers. The first dense layer's output is the features."""

    def __init__(self, side: int, n_classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(_CHANNELS):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU()]
        dense = nn.Linear(_CHANNELS[-1] * (side // MIN_SIDE) ** 2, _FEATURES)
        self.body = nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())
        self.head = nn.Linear(_FEATURES, n_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(images))


@dataclass(frozen=True, eq=False)
class Trained:
    network: SmallCNN
    side: int
    classes: list[str]
    seen: np.ndarray  # (n,) int64: `fingerprints` of the images that it was trained on
    job: str  # Identifies the data and the settings.
    epochs: int  # How many are done.
    momenta: dict[str, Tensor]  # The optimiser's state, while there are epochs to go.

    def save(self, path: Path) -> None:
        contents = {
            "side": self.side,
            "classes": self.classes,
            "job": self.job,
            "epochs": self.epochs,
        }
        tensors = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"optimizer.{name}": value for name, value in self.momenta.items()}
        tensor_file.write(
            path, KIND, VERSION, contents, tensors | {"seen": torch.from_numpy(self.seen)}
        )

    @classmethod
    def load(cls, path: Path) -> "Trained":
        remedy = "give the file from cautious train-backbone with --backbone"
        with tensor_file.reading(path, KIND, VERSION, remedy) as (contents, tensors):

            def under(prefix: str) -> dict[str, Tensor]:
                return {
                    name.removeprefix(prefix): value.clone()
                    for name, value in tensors.items()
                    if name.startswith(prefix)
                }

            side, classes = contents["side"], contents["classes"]
            with torch.device("meta"):  # Nothing is allocated for sizes that the file only claims.
                network = SmallCNN(side, len(classes))
            network.load_state_dict(under("network."), assign=True)
            seen = tensors["seen"].numpy().copy()
            return cls(
                network,
                side,
                classes,
                seen,
                contents["job"],
                contents["epochs"],
                under("optimizer."),
            )

    def predict(self, features: np.ndarray) -> np.ndarray:
        """(n,) labels from the network's own last layer."""
        with torch.no_grad():
            logits = self.network.head(torch.tensor(np.asarray(features), dtype=torch.float32))
        return np.array(self.classes)[logits.argmax(1).numpy()]


def transform(side: int) -> Transform:
    return Transform(side, side, "crop", 1.0, "bicubic", (0.5,) * 3, (0.5,) * 3)


def fingerprints(locations: np.ndarray) -> np.ndarray:
    """(n,) int64 from each image's bytes, so that a renamed or copied file is still known."""
    return np.fromiter(map(_fingerprint, locations), np.uint64, len(locations)).view(np.int64)


def _fingerprint(location: Location) -> int:
    try:
        if isinstance(location, str | bytes | Member):
            with open_file(location) as file:
                return xxh3_64_intdigest(file.read())
        return xxh3_64_intdigest((location() if callable(location) else location).tobytes())
    except (OSError, ValueError):
        return 0
