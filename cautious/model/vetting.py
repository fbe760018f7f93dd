"""What a model that was just built must tell about its rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cautious._base.arrays import spread_out
from cautious._base.devices import CPU
from cautious._base.errors import listing, warn
from cautious._base.text import counted
from cautious.conformal.levels import fewest_rows
from cautious.density.rows import Decoded
from cautious.heads.gate import Scale
from cautious.kin.kin import Kin
from cautious.model.blueprint import Blueprint
from cautious.model.corpus import Corpus
from cautious.model.model import Model

_CLUSTER_ROWS = 8  # Fewer copies of each row are crops or short bursts.
_SIGMAS, _LEAD = 3.5, 0.6  # Guesses must beat chance by so many σ, or by this share of the rest.
_ODD_SPREADS = 4


def unless_clusters(make: Callable[[Blueprint], Model], plan: Blueprint) -> Model:
    """`make(plan)`, and once more without near-copies if those seem to be tight kinds of object."""
    if not (_admits_noise(model := make(plan)) and plan.settings.near_copies == "auto"):
        return model
    caveat = (
        "Coverage is guaranteed only within the tight clusters that the rows form. These tell "
        "nothing about each other's labels, and if each were taken for copies of one input, no set "
        "would be empty. Pass --near-copies 0 (near_copies=0) if the rows are independent. If they "
        "are bursts, add more of those, and name them with --groups (groups=)."
    )
    warn(caveat)
    model = make(replace(plan, settings=replace(plan.settings, near_copies=0, shoots=False)))
    return replace(model, settings=plan.settings).with_notes(caveat=caveat)


def announced(model: Model, before: Corpus, kin: Kin | None = None) -> Model:
    """`model`, if it has thresholds. It was built from `before`, and an earlier model had `kin`."""
    thresholds, corpus, calibration = model.thresholds(), model.corpus, model.calibration
    shoots, earlier = (found is not None and found.shoots for found in (model.kin, kin))
    if shoots and not earlier and model.settings.shoots == "auto":
        warn(
            "the rows seem to come in shoots of similar photos, so each is judged without its "
            "look-alikes, and sets are larger. Naming the shoots as groups is surer; if the photos "
            "are independent, pass --no-shoots (shoots=False)."
        )
    if model.settings.gate and len(stuck := model.classes[(thresholds <= 0).numpy()]):
        warn(
            f"the estimator gives probability 0 to so many rows of {listing(stuck)} that "
            "these are in every set, and none is empty. Raise alpha, or use a smoother "
            "estimator; novel rows are still marked unknown."
        )
    if corpus is None:
        return model
    known = ~corpus.fresh & np.isin(corpus.ids, before.ids[before.stray])
    if len(new := corpus[corpus.stray & ~known]):
        rows = calibration.rows.to(CPU)[calibration.units.stray]
        admitted = rows.classes[rows.scores >= thresholds.cpu()[rows.classes]].unique().numpy()
        opened = f" Until then, such inputs have {listing(model.classes[admitted])} in their set."
        warn(
            f"{counted(len(new), 'row fits', 'rows fit')} no class, so inputs like that stay "
            f"unknown: {listing(new.described(model.notes.paths), 20)}. Remove any that do not "
            f"belong.{opened if len(admitted) else ''}"
        )
    if len(model.classes) == 1 and len(odd := _odd_examples(model, corpus)):
        warn(
            f"{counted(len(odd), 'example is', 'examples are')} far odder than the others: "
            f"{listing(odd.described(model.notes.paths), 10)}. Its like will pass, and among few "
            "examples it sets the threshold, so defects pass too. Remove any that is not good."
        )
    return replace(model, corpus=corpus.marked(titles=None))


def _odd_examples(model: Model, corpus: Corpus) -> Corpus:
    """Among the new rows that set the threshold of one class, the oddest first."""
    assert model.held is not None
    familiarity, rows = model.calibration.rows.familiarity.cpu(), corpus[model.held.places]
    standard = Scale.of(familiarity)(familiarity).numpy()
    odd = np.flatnonzero((standard < -_ODD_SPREADS) & rows.fresh & ~rows.stray)
    # Without patches, strays are kept out, and a few odd rows among many do no harm.
    if not model.patches and 2 * len(odd) < model.strata().alphas[0] * len(rows):
        return rows[odd[:0]]
    return rows[odd[standard[odd].argsort()]]


def _admits_noise(model: Model) -> bool:
    """Whether a row without its many copies tells nothing of its label, and is no more familiar
    than noise. With too few units for α there are no thresholds at all, which is an error.
    """
    calibration, chance, held = model.calibration, 1 / len(model.classes), model.held
    if held is None or not (model.kin and model.kin.whitening) or calibration.grouped:
        return False
    pool = calibration.rows.to(CPU)[calibration.units.pooled]
    units = calibration.ranks(False).units[0]
    recall = (pool.classes.bincount(pool.best == pool.classes) / pool.classes.bincount()).nanmean()
    lead = min(_SIGMAS * (chance * (1 - chance) / units) ** 0.5, _LEAD * (1 - chance))
    fewest = fewest_rows(model.strata().alphas).max()
    if not fewest <= units <= len(pool) / _CLUSTER_ROWS or recall >= chance + lead:
        return False
    density, some = model.density, held[spread_out(len(held), 256)]
    noise = np.random.default_rng(0).permuted(Decoded(density.space, some.rows)[:], axis=0)
    odd = density.log_total(replace(density.space, lengths=None).encode(noise)).median()
    return bool(odd > density.log_total(some.rows, some.without).quantile(0.1))
