"""Images with their sets. `ax` is as in `plots`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from cautious._base.errors import CautiousError
from cautious.conformal.levels import Alpha
from cautious.estimators.base import SetClassifier
from cautious.evaluation.plots import axes
from cautious.features.decode import pixels
from cautious.features.extraction import decoded
from cautious.features.feature_set import FeatureSet
from cautious.features.spec import Transform
from cautious.sources.archive import locations_of
from cautious.sources.source import Source

_SIDE = 160
_WHOLE = Transform(_SIDE, _SIDE, "pad", 1, "bicubic", (1.0,) * 3, (1.0,) * 3)  # On white.
_LINE = 0.13  # Of text, in image heights.
_MEAN_IMAGES = 5000
_COLOURS = {"answer": "#1b7f4b", "ambiguous": "#a86400", "unknown": "#55607a"}


def plot_collage(
    model: SetClassifier,
    data: FeatureSet,
    alpha: Alpha | None = None,
    ax: Axes | None = None,
    *,
    count: int = 20,
    columns: int = 5,
    beside: Sequence[str] | None = None,
) -> Axes:
    """The first `count` images, each over its set and its text in `beside` (Figs. 3 and 5)."""
    ax, data = axes(ax), data.rows(np.arange(len(data)) < count)
    truths, own_lines = data.source.column("label"), 2 + (data.labels is not None)
    lines = own_lines + max((text.count("\n") + 1 for text in beside or ()), default=0)
    height = 1.2 + _LINE * lines
    style = {"fontsize": 8, "va": "top", "parse_math": False}
    fitted = model.snapshot()
    rows = zip(locations_of(data.source), fitted.decide(data.features, alpha), strict=True)
    for place, (location, prediction) in enumerate(rows):
        left, top = 1.25 * (place % columns), height * (place // columns)
        if location is not None and not isinstance(image := pixels(location, _WHOLE), str):
            ax.imshow(image, extent=(left, left + 1, top + 1, top))
        names = ", ".join(map(fitted.class_name, prediction.labels))
        text = [f"{{{_short(names)}}}", prediction.decision]
        if truths[place] != "":
            text.append(_short(f"truly {fitted.class_name(truths[place])}"))
        ax.text(left, top + 1.04, "\n".join(text), style, color=_COLOURS[prediction.decision])
        if beside:
            ax.text(left, top + 1.08 + _LINE * own_lines, beside[place], style)
    ax.set(xlim=(0, 1.25 * columns), ylim=(height * -(-len(data) // columns), 0))
    ax.set_axis_off()
    return ax


def plot_mean_image(source: Source, ax: Axes | None = None) -> Axes:
    """The mean pixel values of up to 5,000 images (Fig. 4a and b)."""
    sample = source[:: max(1, -(-len(source) // _MEAN_IMAGES))]
    frame = Transform(_SIDE, _SIDE, "crop", 1, "bicubic", (0,) * 3, (1,) * 3)
    total, count = np.zeros((_SIDE, _SIDE, 3)), 0
    for image in decoded(filter(None, locations_of(sample)), frame, 64):
        if not isinstance(image, str):
            total, count = total + image, count + 1
    if not count:
        raise CautiousError("none of these images can be read; check that they have not moved.")
    ax = axes(ax)
    ax.imshow(total / count / 255)
    ax.set_axis_off()
    return ax


def _short(text: str, most: int = 20) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
