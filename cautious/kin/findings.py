"""What was found, in a sentence."""

import numpy as np

from cautious.kin.kin import Kin


def shares_with_copies(kin: Kin) -> tuple[float, float]:
    """Of a sample of the rows: those with a copy under their own label, and under another."""
    chosen, classes = kin.probe(), kin.rows.classes
    copied = np.zeros((2, len(chosen)), dtype=bool)
    for pairs in kin.pairs(kin[chosen], loose=False):
        asking, found, _ = pairs.where(chosen[pairs.queries] != pairs.rows)
        copied[(classes[chosen[asking]] != classes[found]).astype(int), asking] = True
    own, other = copied.mean(1).tolist()
    return own, other


def describe(kin: Kin) -> str:
    """For the rows that a model learns from."""
    own, other = shares_with_copies(kin)
    copy = "an exact copy" if kin.whitening is None else "a near-copy"
    found = []
    if own:
        found.append(f"{_share(own)} of the rows have {copy} in their class")
    if other:
        found.append(f"{_share(other)} of the rows have {copy} under another label")
    if groups := np.count_nonzero(np.unique(kin.rows.groups)):
        found.append(f"the rows come in {groups:,} named groups")
    if kin.shoots:
        found.append("the rows seem to come in shoots of similar photos")
    if found:
        *first, last = found
        listed = f"{', '.join(first)} and {last}" if first else last
        return f"Related rows count as one, so that coverage holds: {listed}."
    if kin.by_chance:
        return "The columns take few values, so equal rows count as independent observations."
    return f"No row was found to have {copy}, and no groups were named."


def _share(share: float) -> str:
    return "under 1%" if share < 0.01 else f"about {share:.0%}"
