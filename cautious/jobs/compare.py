"""Backbones side by side, on a seeded sample of labelled images."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cautious._base.arrays import by_class
from cautious._base.errors import CautiousError, warn
from cautious.evaluation.outlook import Outlook, outlook
from cautious.features.extraction import run
from cautious.features.spec import full_name
from cautious.features.weights import check_name
from cautious.jobs import division
from cautious.jobs.reading import Reader
from cautious.model import changes
from cautious.model.settings import Policy, Settings
from cautious.sources.source import Source

BACKBONES = ("dinov2", "inception_v3.tv_in1k", "convnext_tiny.fb_in22k")
_CLASS_ROWS = 20  # With too many classes to give each so many images, some classes are sampled.


@dataclass(frozen=True)
class Trial:
    backbone: str
    outlook: Outlook
    images_per_second: float
    int8_is_faster: bool


@dataclass(frozen=True)
class Comparison:
    trials: list[Trial]  # The best comes first.
    sample: Source
    whole: Source
    int8: Trial | None  # The best again, on a machine where that is faster.


def compare(
    data: Path,
    backbones: Sequence[str],
    reader: Reader,
    policy: Policy,
    images: int,
    groups: str | None = None,
    seed: int = 0,
) -> Comparison:
    """Each backbone's figures come from leave-one-out on about so many `images`."""
    for name in backbones:
        if not Path(name).is_file():
            check_name(full_name(name))
    if not isinstance(found := reader.find((data, division.fitting_rows))[0], Source):
        raise CautiousError(f"{data} holds finished features; give the images themselves.")
    reader.announce(found, hint=groups is None)
    sample = found[_sample(found.labels(), images, seed)]
    if groups:
        sample.groups(groups)
    settings = Settings(device=reader.choice.device, random_state=seed % 2**32)
    trials, failures = [], {}
    for name in dict.fromkeys(backbones):
        own = replace(reader, choice=replace(reader.choice, name=name))
        try:
            trials.append(_trial(name, sample, own, settings, policy, groups))
        except CautiousError as error:  # One failed download should not cost the other results.
            failures[name] = error
    if not trials:
        raise next(iter(failures.values()))
    for name, failure in failures.items():
        warn(f"{name} was left out: {failure}")
    trials.sort(key=lambda trial: (-_worth(trial.outlook), -trial.images_per_second))
    best, int8 = trials[0].backbone, None
    if trials[0].int8_is_faster:
        own = replace(reader, choice=replace(reader.choice, name=best, precision="int8"))
        with suppress(CautiousError):  # Not every network has layers for it.
            int8 = _trial(best, sample, own, settings, policy, groups)
    return Comparison(trials, sample, found, int8)


def _trial(
    name: str,
    sample: Source,
    reader: Reader,
    settings: Settings,
    policy: Policy,
    groups: str | None,
) -> Trial:
    assert sample.locations is not None
    list(run(reader.encoder, sample.locations[: 2 * reader.encoder.batch_size]))  # To warm up.
    start = time.perf_counter()
    rows = reader.readable(sample)
    rate = len(rows) / (time.perf_counter() - start)
    model = changes.fit(settings, policy, division.arguments(rows, division.Recipe(groups)))
    return Trial(name, outlook(model), rate, reader.encoder.int8_is_faster)


def _worth(outlook: Outlook) -> float:
    """Where all backbones answer alike, as they do on easy data, their accuracy decides."""
    return round(outlook.answered + outlook.accuracy, 2)


def _sample(labels: np.ndarray, images: int, seed: int) -> np.ndarray:
    """Sorted positions, with the classes as equal in size as they allow."""
    rng = np.random.default_rng(seed % 2**32)
    members = by_class(np.unique(labels, return_inverse=True)[1])
    most = max(_CLASS_ROWS, images // len(members))
    parts = [rng.permutation(members[at])[:most] for at in rng.permutation(len(members))]
    within = int((np.cumsum([len(part) for part in parts]) <= images).sum())
    return np.sort(np.concatenate(parts[: max(2, within)]))
