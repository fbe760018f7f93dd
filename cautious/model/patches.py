"""Learning from the patches of a corpus's new images, which are at hand only this once.

A model keeps a sample of them, and each image's fit. Later changes only add patches to a class, or
take away those of a withdrawn image, so an earlier fit is no better than it would be now.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import by_class
from cautious._base.errors import CautiousError, warn
from cautious._base.labels import class_numbers
from cautious._base.progress import progress
from cautious.density.kde import KernelDensity
from cautious.density.patches import Bank, Patches, Whitener
from cautious.features.patches import HOW_TO_GET, PatchedRows
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.gate import Scale
from cautious.heads.patches import PatchJudge, bank_for, fit_of, smoothed
from cautious.kin.kin import Kin
from cautious.kin.splits import folds
from cautious.model.corpus import Corpus
from cautious.model.settings import Settings

SAMPLE, MOST_PATCHES, MOST_CLASSES = 50_000, 100_000, 100
_FOLDS = 5
_FEWEST_FITS = 10  # A class with fewer takes its spread from the others.
_USUAL_SPREAD = 0.1


def obstacle(settings: Settings, n_classes: int = 1) -> str | None:
    """What keeps such a model from judging patches."""
    found = {
        "a wrapped classifier or --probe": settings.wraps,
        f"the {settings.conformity} score": settings.conformity != "fused",
        "--min-class-size": settings.min_class_size > 0,
        f"more than {MOST_CLASSES} classes": n_classes > MOST_CLASSES,
    }
    return next((name for name, present in found.items() if present), None)


def check_possible(settings: Settings, n_classes: int = 1) -> None:
    if name := obstacle(settings, n_classes):
        raise CautiousError(f"patches do not go with {name}; drop one or the other.")


def judgeable(corpus: Corpus, labels: np.ndarray, earlier: np.ndarray) -> Corpus:
    """With a column of fits for each of `labels`. An earlier stranger whose label has become a
    class has no fit to that, so it sets no threshold.
    """
    places, fits = class_numbers(earlier, labels), np.full((len(corpus), len(labels)), np.nan)
    if corpus.fits.shape[1]:
        fits[:, places >= 0] = corpus.fits[:, places[places >= 0]]
    unfit = ~corpus.fresh & np.append(places < 0, False)[corpus.classes(labels)]
    return corpus.marked(calibrates=corpus.calibrates & ~unfit).with_fits(fits)


def learn(
    corpus: Corpus,
    labels: np.ndarray,
    density: KernelDensity,
    kin: Kin,
    held: CalibrationRows,
    old: PatchJudge | None,
    earlier: np.ndarray,
) -> tuple[PatchJudge, np.ndarray]:
    """The judge, and the corpus's fits. `held` has its rows that calibrate, in order."""
    images = _Images.of(corpus, labels, density, held)
    scales = torch.full((2, len(labels)), torch.nan, dtype=torch.float64)
    rng, fits = np.random.default_rng(kin.settings.seed), corpus.fits.copy()
    if old is None:
        bank, bank_of_row = _first_bank(images, kin, rng)
        rows = images.rows[corpus.calibrates[images.rows]]
    else:
        places = class_numbers(earlier, labels)
        scales = torch.cat([old.scales.cpu(), scales], 1)[:, places.tolist()]
        bank = _grown(bank_for(density, old.bank.whitener, old.bank.patches), images, scales, rng)
        new = np.append(places < 0, False)[images.classes]
        rows, bank_of_row = images.rows[(corpus.calibrates | new)[images.rows]], lambda _: bank
    with progress(len(rows), "judging patches", "images") as bar:
        for row in rows.tolist():
            distances = bank_of_row(row).distances(images.patches(row), images.without(row))
            fits[row] = fit_of(smoothed(distances)).numpy(force=True)
            bar.update(1)
    own = [torch.from_numpy(fits[images.classes == at, at]) for at in range(len(labels))]
    return PatchJudge(bank, _scales(own).where(scales.isnan(), scales).to(density.device)), fits


@dataclass(frozen=True, eq=False)
class _Images:
    """The rows of a corpus that came with patches."""

    sources: dict[int, tuple[PatchedRows, int]]
    ids: np.ndarray  # These three are for every row of the corpus.
    classes: np.ndarray
    held_places: np.ndarray  # In `held`, or -1.
    density: KernelDensity
    held: CalibrationRows

    @classmethod
    def of(
        cls, corpus: Corpus, labels: np.ndarray, density: KernelDensity, held: CalibrationRows
    ) -> "_Images":
        sources: dict[int, tuple[PatchedRows, int]] = {}
        for rows, block, local in corpus.stack.parts(corpus.places):
            if isinstance(block, PatchedRows):
                sources |= {row: (block, at) for row, at in zip(rows.tolist(), local, strict=True)}
        if np.count_nonzero(corpus.fresh) > len(sources):
            raise CautiousError(
                f"the model judges patches, and these rows have none; {HOW_TO_GET}."
            )
        classes = corpus.classes(labels)
        chosen = corpus.calibrates & (classes >= 0)
        places = np.where(chosen, chosen.cumsum() - 1, -1)
        return cls(sources, np.where(corpus.trains, corpus.ids, -1), classes, places, density, held)

    @property
    def rows(self) -> np.ndarray:
        return np.array(list(self.sources), dtype=np.int64)

    @property
    def teaching(self) -> np.ndarray:
        """Those that are in the density."""
        return self.rows[np.isin(self.ids[self.rows], self.density.ids.numpy())]

    def patches(self, row: int) -> Tensor:
        block, at = self.sources[row]
        return block.patches(at, self.density.device)[0]

    def without(self, row: int) -> np.ndarray:
        """The ids of the image and its kin."""
        if (at := self.held_places[row]) < 0:
            return self.ids[[row]]
        skipped = self.held.left_out[np.array([at])].mask(torch.device("cpu"))[0]
        return np.append(self.density.ids[skipped].numpy(), self.ids[row])

    def sample(self, rows: np.ndarray, most: int, rng: np.random.Generator) -> Patches:
        """Of these images' patches, not yet whitened. Each image gives as many as the others."""
        each = self.sources[rows[0]][0].grid ** 2
        counts = np.diff(
            np.linspace(0, min(most, each * len(rows)), len(rows) + 1).round().astype(int)
        )
        parts = (
            self.taken(
                row, self.patches(row)[sorted(rng.permutation(each)[:count].tolist())].half()
            )
            for row, count in zip(rng.permutation(rows).tolist(), counts, strict=True)
        )
        return Patches.collect(parts, int(counts.sum()))

    def taken(self, row: int, values: Tensor) -> Patches:
        return Patches(values, torch.full([len(values)], int(self.ids[row]), device=values.device))


def _first_bank(
    images: _Images, kin: Kin, rng: np.random.Generator
) -> tuple[Bank, Callable[[int], Bank]]:
    """And the bank to judge each row by. A whitener fits its own patches more snugly than new ones,
    so a training image is judged under one that was made without it and its kin.
    """
    density, rows = images.density, images.teaching
    members = by_class(images.classes[rows])
    raw = Patches.concat([images.sample(rows[own], SAMPLE // len(members), rng) for own in members])

    def bank(shaping: Tensor) -> Bank:
        whitener = Whitener.of(shaping if len(shaping) else raw.values)
        return bank_for(density, whitener, raw.replace(values=whitener(raw.values)))

    fold, banks = folds(kin, _FOLDS), {-1: bank(raw.values)}
    fold_of = dict(zip(density.ids.tolist(), fold.tolist(), strict=True))

    def bank_of_row(row: int) -> Bank:
        if (number := fold_of.get(int(images.ids[row]), -1)) not in banks:
            aside = torch.isin(raw.owners, density.ids[fold == number].to(density.device))
            banks[number] = bank(raw.values[~aside])
        return banks[number]

    return banks[-1], bank_of_row


def _grown(bank: Bank, images: _Images, scales: Tensor, rng: np.random.Generator) -> Bank:
    """With the new images' patches. Beyond `SAMPLE`, a class that it has gains only those that
    are odder than a usual image's oddest.
    """
    rows, whitener, parts = images.teaching, bank.whitener, []
    if not len(rows):
        return bank
    roomy = len(bank.patches) + len(rows) * len(images.patches(rows[0])) <= SAMPLE
    for number, own in enumerate(by_class(images.classes[rows])):
        if len(own) and (roomy or not bank.counts[number]):
            raw = images.sample(rows[own], SAMPLE // (1 if roomy else len(bank.counts)), rng)
            parts.append(raw.replace(values=whitener(raw.values)))
            continue
        for row in rows[own].tolist():
            distances = bank.distances(patches := images.patches(row))[number]
            odd = -distances.log() < scales[0, number].item()
            parts.append(images.taken(row, whitener(patches)[odd]))
    new, room = Patches.concat(parts), MOST_PATCHES - len(bank.patches)
    if len(new) > room:
        warn(
            f"the model has room for {room:,} of the {len(new):,} patches that are new to it, so "
            "it may still flag these images. Calibrate again from all good images."
        )
        new = new[np.sort(rng.permutation(len(new))[:room])]
    return bank_for(images.density, whitener, Patches.concat([bank.patches, new]))


def _scales(fits: list[Tensor]) -> Tensor:
    """(2, n_classes) from the fits of each class's own images."""
    fits = [own[own.isfinite()] for own in fits]
    usual = Scale.of(torch.cat(fits)).centre
    centres = [Scale.of(own).centre if len(own) else usual for own in fits]
    shared = Scale.of(torch.cat([own - at for own, at in zip(fits, centres, strict=True)])).spread
    spreads = [Scale.of(own).spread if len(own) >= _FEWEST_FITS else shared for own in fits]
    return torch.tensor([centres, spreads], dtype=torch.float64).nan_to_num(posinf=_USUAL_SPREAD)
