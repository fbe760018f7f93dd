"""The part of the builder that scores strangers, and joins them to the pool."""

import numpy as np
import torch
from scipy.sparse import csr_array

from cautious._base.arrays import collect
from cautious._base.devices import CPU
from cautious._base.errors import listing, warn
from cautious._base.progress import blocks
from cautious._base.text import counted
from cautious.conformal.calibration import RowScores, Units, margins, unit_weights
from cautious.conformal.trials import Trials
from cautious.density.leave_out import LeaveOut
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.gate import Totals
from cautious.heads.head import Head
from cautious.heads.patches import PatchJudge
from cautious.kin.kin import Kin
from cautious.kin.links import leave_out
from cautious.kin.strangers import Strangers, kin_of_strangers
from cautious.model.corpus import Corpus


def released(
    corpus: Corpus, head: Head, kin: Kin, pool: RowScores, labels: np.ndarray, new: np.ndarray
) -> Corpus:
    """Strangers were labelled before the `new` classes, (n_classes,) bool, were there to choose.
    Those that now fit one lose their roles, or they would turn its inputs away.
    """
    if not new.any() or not len(at := np.flatnonzero(corpus.nameless & corpus.in_use)):
        return corpus
    scores, fits = _scores(head, corpus[at], kin), np.zeros(len(corpus), dtype=bool)
    best = scores.best.numpy()
    fits[at] = new[best] & (scores.familiarity > pool.familiarity.cpu().quantile(0.05)).numpy()
    if fits.any():
        fitted = np.unique(best[fits[at]])
        warn(
            f"{counted(int(fits.sum()), 'stranger fits', 'strangers fit')} the new class "
            f"{listing(labels[fitted])}, and will no longer be taken for such."
        )
    return corpus.marked(trains=corpus.trains & ~fits, calibrates=corpus.calibrates & ~fits)


def trials_of(
    corpus: Corpus,
    labels: np.ndarray,
    head: Head,
    kin: Kin | None,
    queries: Kin,
    rows: Corpus,
    scores: RowScores,
    units: Units,
    strangers: Strangers | None,
    judge: PatchJudge | None,
) -> tuple[Trials, np.ndarray]:
    """And the names of their sites. `rows` calibrate the classes, and have these `scores`."""
    pool, scores = rows[rows.pooled], scores[units.pooled].to(CPU)
    copies, lacking = units.pool_copies[units.pooled], corpus.classes(labels) < 0
    odd = corpus[
        lacking & ((corpus.calibrates & corpus.pooled) | (corpus.nameless & corpus.trains))
    ]
    tried, among = odd[sampled := odd.calibrates & odd.pooled], None
    if len(tried):
        if head.density is not None and kin is not None:
            among = kin_of_strangers(kin, odd.stack[odd.places], odd.groups)
        else:
            x, alike = None if queries.by_chance else odd.x, np.zeros(len(odd), dtype=np.int64)
            among = Kin.of_equal_rows(x, alike, odd.groups, queries.settings)
        theirs = _scores(head, tried, kin)
        theirs = judge.join_rows(theirs, torch.from_numpy(tried.fits)) if judge else theirs
        scores = RowScores.concat([scores, theirs])
        copies = torch.cat([copies, torch.from_numpy(among[sampled].copies())])
    log_odds = None
    if strangers is not None:
        totals, teach = Totals.among(scores).log_total, odd.nameless & odd.trains
        parts = [_log_odds(strangers, pool, totals[: len(pool)], None)]
        if among is not None:  # One that also teaches is judged without itself and its kin.
            places = np.where(teach, teach.cumsum() - 1, len(odd))[sampled]
            without = leave_out(among[teach], among[sampled], places)
            parts.append(_log_odds(strangers, tried, totals[len(pool) :], without))
        log_odds = torch.cat(parts)
    groups, eras, named = (
        np.concatenate([getattr(pool, name), getattr(tried, name)])
        for name in ("groups", "eras", "sites")
    )
    names, sites = np.unique(np.append("", named), return_inverse=True)
    foreign = torch.arange(len(scores)) >= len(pool)
    columns = (
        margins(scores.top, scores.second, log_odds),
        foreign | (scores.best != scores.classes),
    )
    weights = unit_weights(torch.from_numpy(groups), copies)
    rest = scores.familiarity, weights, torch.from_numpy(sites[1:] - 1), torch.from_numpy(eras)
    return Trials(scores.best, *columns, foreign, *rest), names[1:]


def _scores(head: Head, rows: Corpus, kin: Kin | None) -> RowScores:
    """As new inputs, but without their groups. They are given the first class."""
    first, without = np.zeros(len(rows), dtype=np.int64), None
    if head.density is not None and kin is not None:
        none = csr_array((len(rows), len(kin)), dtype=bool)
        without = LeaveOut(first, rows.groups, kin.rows.groups, none)
    held = CalibrationRows(rows.stack, rows.places, first, without)
    return head.held_scores(held, rows.x).to(CPU)


def _log_odds(
    strangers: Strangers, rows: Corpus, totals: torch.Tensor, without: LeaveOut | None
) -> torch.Tensor:
    totals = totals.to(strangers.density.device)
    parts = (
        [strangers.log_odds(rows.stack[rows.places[at]], totals[at], without and without[at])]
        for at in blocks(len(rows), strangers.density.batch_size)
    )
    return collect(parts, len(rows))[0].cpu()
