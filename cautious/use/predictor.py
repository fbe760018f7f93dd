"""A model and its backbone, loaded once, for images that come one at a time."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cautious._base.arrays import to_numpy
from cautious._base.errors import CautiousError
from cautious.conformal.levels import Alpha
from cautious.estimators.base import SetClassifier
from cautious.estimators.loading import load
from cautious.features import extraction
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.features.mending import grey_bytes
from cautious.kin.sites import as_sites
from cautious.model.model import Model
from cautious.model.prediction import Prediction
from cautious.sources.source import Location, objects

AnyModel = str | os.PathLike[str] | SetClassifier | Model
Picture = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | np.ndarray | Tensor
)


def model_of(model: AnyModel, device: str = "auto") -> Model:
    """As it is now. Later changes to an estimator or a file do not reach it."""
    if isinstance(model, str | os.PathLike):
        model = load(model, device)
    return model if isinstance(model, Model) else model.snapshot()


def one_or_more(model: Model, features: Any) -> Any:
    """Rows, of which one may come alone."""
    if getattr(features, "ndim", 0) == 1 and features.dtype != object:
        return features[:, None] if model.schema.width == 1 else features[None]
    return features


class Predictor:
    """Decides on images. It stays loaded, and any number of threads can call it.

    model: a model file, or a fitted estimator.
    alpha, max_error_rate, confidence: in place of the model's own.
    backbone, weights, resize: for a model that does not know its backbone, or whose weights have
        moved.
    """

    def __init__(
        self,
        model: AnyModel,
        *,
        alpha: Alpha | None = None,
        max_error_rate: float | None = None,
        confidence: float | None = None,
        backbone: str | Encoder | None = None,
        weights: str | Path | None = None,
        resize: str | None = None,
        precision: str = "auto",
        device: str = "auto",
    ) -> None:
        fitted = model_of(model, device)
        policy, spec = (
            fitted.policy.changed(alpha, max_error_rate, confidence),
            fitted.schema.backbone,
        )
        self.model = replace(fitted, policy=policy).checked()
        if spec is None and backbone is None:
            raise CautiousError(
                "the model was fitted on features of unknown origin, so it cannot take images; "
                "name the backbone that made them with --backbone (backbone=)."
            )
        if not isinstance(backbone, Encoder):
            choice = BackboneChoice(backbone, weights, resize, precision, device)
            backbone = Encoder(fitted.schema.following(choice))
        self.encoder = backbone
        # A first image shows that the two fit together, and spares a caller the wait for it.
        (row,) = self._rows([Image.new("RGB", (8, 8))])
        list(self.model.proposals(self.model.assess(np.asarray(row)[None])))

    @overload
    def __call__(
        self, images: list[Picture] | tuple[Picture, ...], by: Any = None
    ) -> list[Prediction]: ...

    @overload
    def __call__(self, images: Picture, by: Any = None) -> Prediction: ...

    def __call__(self, images: Any, by: Any = None) -> Any:
        """A `Prediction` for a path, a file's bytes, a PIL image or an array; a list for a list.

        An array is (height, width) or has its channels last or first, as uint8 or as floats from 0
        to 1. One image that cannot be read is an error. In a list it is decided "unreadable".
        `by` is the site, or one for each image.
        """
        if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4:
            return self.decide(self._rows(images), by)
        (prediction,) = self.decide(self._rows([images]), by)
        if prediction.decision == "unreadable":
            name = os.fspath(images) if isinstance(images, str | os.PathLike) else "the image"
            raise CautiousError(f"{name} cannot be read: {prediction.reason}.")
        return prediction

    @torch.inference_mode()
    def decide(self, rows: list[extraction.Row], by: Any = None) -> list[Prediction]:
        """For images' features, or the reasons why they cannot be read."""
        readable = [row for row in rows if not isinstance(row, str)]
        if by is not None:
            by = as_sites(by, len(rows))[[not isinstance(row, str) for row in rows]]
        made = self.model.decide(np.stack(readable), by=by) if readable else iter(())
        return [Prediction.unreadable(row) if isinstance(row, str) else next(made) for row in rows]

    def _rows(self, images: Any) -> list[extraction.Row]:
        locations = [_location(image) for image in images]
        if len(locations) <= self.encoder.batch_size:
            return extraction.batch_rows(self.encoder, locations)
        return list(extraction.run(self.encoder, objects(locations)))


def _location(image: Picture) -> Location:
    if isinstance(image, str | os.PathLike):
        return os.fspath(image)
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return image
    if not isinstance(image, np.ndarray | Tensor):
        raise CautiousError(
            f"a {type(image).__name__} is no image; give a path, bytes, a PIL image or an array."
        )
    return lambda: _from_array(to_numpy(image))


def _from_array(values: np.ndarray) -> Image.Image:
    if values.ndim == 3 and values.shape[2] > 4 >= len(values):
        values = values.transpose(1, 2, 0)
    if values.ndim not in (2, 3) or values.shape[2:] > (4,) or not values.size:
        raise CautiousError(
            f"an array of shape {values.shape} is no (height, width, channels) image"
        )
    if values.shape[2:] == (1,):
        values = values[:, :, 0]
    if values.dtype == np.uint16 and values.ndim == 2:
        return Image.fromarray(values)
    if values.dtype == np.uint16:  # As a grey one: all channels share a range.
        values = np.asarray(grey_bytes(Image.fromarray(values.reshape(len(values), -1)))).reshape(
            values.shape
        )
    if values.dtype != np.uint8:
        white = 1 if values.dtype.kind in "fb" and values.max() <= 1.5 else 255
        if not -0.1 * max(1, values.max()) <= values.min() <= values.max() <= 1.5 * white:
            raise CautiousError(
                f"its values run from {values.min():.3g} to {values.max():.3g}, and should be from "
                "0 to 1 or from 0 to 255, not yet normalised"
            )
        values = (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(values)
