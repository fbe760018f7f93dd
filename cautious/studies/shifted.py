"""Section 7 of "Cautious Deep Learning": train on one source of faces, then meet another.

Any two labelled sources with the same classes will do.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cautious.estimators.classifier import CautiousClassifier
from cautious.evaluation.metrics import Figures, evaluate
from cautious.evaluation.pictures import plot_mean_image
from cautious.evaluation.plots import plot_outcomes
from cautious.features.data import extract
from cautious.features.feature_set import FeatureSet
from cautious.features.training import Schedule, train_backbone
from cautious.jobs import division
from cautious.jobs.calibrate import annotated
from cautious.model.settings import Settings
from cautious.sources.detect import Images, read_source
from cautious.sources.source import TEST, VAL, Source


@dataclass(frozen=True, eq=False)
class Study:
    model: CautiousClassifier
    tested: dict[str, Source]  # "source", and "shifted" if there is one.
    figures: dict[str, Figures]  # Those of `evaluate`, with the network's own `plain_accuracy`.

    def summary(self) -> dict[str, dict[str, Any]]:
        keys = ("n", "plain_accuracy", "coverage", "mean_size", "null_rate")
        return {
            name: {key: round(row[key], 3) for key in keys}
            | {"shift_detected": row["shift"]["detected"]}
            for name, row in self.figures.items()
        }

    def draw(self, figure: Figure | None = None) -> Figure:
        """Fig. 4: for each source, the mean image of two classes, and the outcomes against α."""
        figure = figure or Figure()
        figure.set(size_inches=(11, 3.2 * len(self.tested)), layout_engine="constrained")
        grid = figure.subplots(len(self.tested), 3, width_ratios=[1, 1, 2], squeeze=False)
        for (name, source), (*frames, curves) in zip(self.tested.items(), grid, strict=True):
            for label, ax in zip(self.model.classes_, frames, strict=False):
                ax.set_axis_off()
                if (chosen := source.column("label") == label).any():
                    plot_mean_image(source[chosen], ax).set_title(
                        f"{name}: mean of {label}", parse_math=False
                    )
            accuracy = self.figures[name]["plain_accuracy"]
            plot_outcomes(self.figures[name], curves).set_title(
                f"{name}: plain accuracy {accuracy:.3f}"
            )
        return figure


def run_study(
    source: Images,
    shifted: Images | None,
    folder: Path | str,
    schedule: Schedule | None = None,
    model: CautiousClassifier | None = None,
    label: str | None = None,
    overwrite: bool = False,
    log: Callable[[str], object] = print,
) -> Study:
    """Keeps its work in `folder`, where a second run finds the backbone and the features."""
    folder, schedule, model = Path(folder), schedule or Schedule(), model or CautiousClassifier()
    home, away = (
        read_source(source, label),
        None if shifted is None else read_source(shifted, label),
    )
    backbone = folder / "backbone.safetensors"
    network = train_backbone(home, backbone, schedule, model.device, overwrite, log)

    def features(images: Source, name: str) -> FeatureSet:
        store = folder / name if images.origin else None
        return extract(
            images, store, backbone=str(backbone), device=model.device, overwrite=overwrite
        )

    data, groups = features(home, "source"), schedule.groups
    parts = division.divide(
        data.select(division.fitting_rows(data.inputs)),
        None,
        division.Recipe(groups),
        Settings(random_state=schedule.seed % 2**32),
        division.has_test(home),
    )
    model.fit(
        *division.arguments(parts.train, division.Recipe(groups))[:3],
        holdout=None
        if parts.holdout is None
        else division.arguments(parts.holdout, division.Recipe(), division.Recipe(groups))[:3],
        paths=parts.train.source.files(),
    )
    model.model_ = annotated(model.model_, parts, division.Recipe(groups))
    model.save(folder / "model.safetensors", overwrite=overwrite)
    tested = {"source": data.select(division.split_for(data.inputs, TEST, VAL))}
    if away is not None:
        tested["shifted"] = features(away, "shifted")
    figures = {}
    for name, rows in tested.items():
        labels = rows.source.labels()
        accuracy = np.mean(network.predict(rows.features) == labels)
        figures[name] = evaluate(model, rows.features, labels) | {"plain_accuracy": float(accuracy)}
    study = Study(model, {name: rows.source for name, rows in tested.items()}, figures)
    (folder / "study-figures.json").write_text(json.dumps(figures), encoding="utf-8")
    study.draw().savefig(folder / "study-figure-4.png", dpi=110)
    return study
