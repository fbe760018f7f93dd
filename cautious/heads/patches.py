"""Judging an image by its oddest patches, beside what a head makes of the whole of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from cautious._base.tensor_file import Tensors, expect, named, table
from cautious.conformal.calibration import RowScores, Scored
from cautious.conformal.scores import log_add
from cautious.density.kde import KernelDensity
from cautious.density.patches import Bank, Patches, Whitener

_OWN_SHARE = 0.5  # The rest is the mean of 3 × 3 patches: a defect spans several, and noise one.
_ODDEST = 0.005  # The share of the patches that judge an image.
_LEVEL, _SLOPE = -2, 6  # Beyond so many spreads, each further one costs a class so many nats.
_FAR = 1e30


def smoothed(distances: Tensor) -> Tensor:
    """For (n_classes, grid²)."""
    grid, distances = round(distances.shape[1] ** 0.5), distances.clamp(max=_FAR)
    means = avg_pool2d(distances.reshape(1, -1, grid, grid), 3, 1, 1, count_include_pad=False)
    return _OWN_SHARE * distances + (1 - _OWN_SHARE) * means.reshape(distances.shape)


def fit_of(maps: Tensor) -> Tensor:
    """(n_classes,) float64 from `smoothed` distances: how well an image fits each class."""
    oddest = maps.topk(max(1, round(_ODDEST * maps.shape[1]))).values.mean(1)
    return (-oddest.log()).double().masked_fill(oddest > _FAR / 2, -torch.inf)


@dataclass(frozen=True, eq=False)
class PatchJudge:
    bank: Bank
    scales: Tensor  # (2, n_classes) float64: the median fit of each class's images, and its spread

    def standard(self, fits: Tensor) -> Tensor:
        """(n, n_classes), in spreads."""
        return (fits.to(self.scales) - self.scales[0]) / self.scales[1]

    def join(self, scored: Scored, images: Iterable[tuple[Tensor, Tensor]]) -> Scored:
        """With what the patches say. images: for each row, its patches and its size."""
        best, fits, heat, spots = scored.evidence.argmax(1), [], [], []
        for row, (patches, size) in enumerate(images):
            maps = smoothed(self.bank.distances(patches))
            fits.append(fit_of(maps))
            heat.append(own := maps.index_select(0, best[row : row + 1])[0])
            grid, at = round(len(own) ** 0.5), own.argmax()
            spots.append(((torch.stack([at % grid, at // grid]) + 0.5) / grid * size).long())
        centres, spreads = self.scales[:, best, None]
        oddness = ((torch.stack(heat).log() + centres) / spreads).float().unflatten(1, (grid, grid))
        joined = self.join_fits(scored, torch.stack(fits))
        return replace(joined, spots=torch.stack(spots), heat=oddness)

    def join_fits(self, scored: Scored, fits: Tensor) -> Scored:
        """For rows whose (n, n_classes) `fits` are known. One that is NaN is taken to be usual."""
        standard = self.standard(fits)
        standard = standard.masked_fill(standard.isnan(), 0)
        assert scored.familiarity is not None
        whole = scored.scores, standard, scored.familiarity, standard, scored.evidence.argmax(1)
        scores, familiarity = self._joined(*whole)
        return replace(scored, scores=scores, familiarity=familiarity)

    def join_rows(self, rows: RowScores, fits: Tensor) -> RowScores:
        """As `join_fits`, for calibration. Here NaN counts as no fit at all."""
        standard = self.standard(fits).to(rows.scores).nan_to_num(-torch.inf, neginf=-torch.inf)
        own = standard.gather(1, rows.classes[:, None])
        # A row that came before its best guess did is judged by its own class.
        best = rows.best.where(
            standard.gather(1, rows.best[:, None])[:, 0].isfinite(), rows.classes
        )
        scores, familiarity = self._joined(
            rows.scores[:, None], own, rows.familiarity, standard, best
        )
        return rows.replace(scores=scores[:, 0], familiarity=familiarity)

    def pack(self, tensors: Tensors) -> None:
        bank = self.bank
        tensors |= named("patches", bank.patches) | {"patches.scales": self.scales}
        tensors |= {"patches.mean": bank.whitener.mean, "patches.matrix": bank.whitener.matrix}

    @classmethod
    def unpack(cls, tensors: Tensors, density: KernelDensity) -> "PatchJudge":
        patches, width = table(Patches, "patches", tensors), len(density.space.centre)
        mean, matrix, scales = (
            tensors[f"patches.{name}"].to(density.device) for name in ("mean", "matrix", "scales")
        )
        shapes = patches.values.shape[1:], mean.shape, matrix.shape, scales.shape
        sound = shapes == ((width,), (width,), (width, width), (2, len(density.counts)))
        finite = all(part.isfinite().all() for part in (mean, matrix, scales))
        kinds = patches.values.dtype == torch.int8 and patches.owners.dtype == torch.int64
        expect(sound and finite and kinds and (scales[1] > 0).all(), "its patches are off")
        whitener = Whitener(mean.float(), matrix.float())
        return cls(bank_for(density, whitener, patches.to(density.device)), scales.double())

    def _joined(
        self, scores: Tensor, theirs: Tensor, familiarity: Tensor, standard: Tensor, best: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`theirs` are the standard fits that go with the `scores`. With one class the patches
        alone decide, since the whole image would spend false alarms on what they see too.
        """
        own = standard.gather(1, best[:, None])[:, 0]
        if standard.shape[1] == 1:
            return theirs, own
        return scores - log_add(_SLOPE * (_LEVEL - theirs), 0.0), familiarity.minimum(own)


def bank_for(density: KernelDensity, whitener: Whitener, patches: Patches) -> Bank:
    """With the patches of the density's images alone, each in its image's class."""
    ids, order = density.ids.sort()
    owners = patches.owners.cpu()
    at = torch.searchsorted(ids, owners).clamp(max=len(ids) - 1)
    classes = torch.from_numpy(density.classes)[order[at]].where(ids[at] == owners, -1)
    return Bank.of(whitener, patches, classes.numpy(), len(density.counts))
