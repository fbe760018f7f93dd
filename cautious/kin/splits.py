"""Setting rows aside without parting kin."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cautious._base.arrays import by_class, occurrences
from cautious.kin.findings import shares_with_copies
from cautious.kin.kin import Kin

# Rows are joined from the closest down. Below the first of these cosines, that stops before a
# cluster holds most of its class: such a chain is no run of copies, but a dense class.
_RUNGS = (0.9, 0.8, 0.7, 0.6, 0.55, 0.5, 0.45, 0.4, 0.35, 0.0)
# Comparing all pairs grows with the square of the rows, so in a larger set it is spared if a
# sample shows too few copies to move coverage by a third of a point.
_ALWAYS_COMPARED, _FEW_COPIES = 50_000, 0.03
_WAITING_LINKS = 1 << 22


def set_aside(kin: Kin, fraction: float) -> np.ndarray:
    """(n,) bool: whole clusters that hold about `fraction` of each class, and never all of it."""
    classes, cluster = kin.rows.classes, clusters(kin)
    rng = np.random.default_rng(kin.settings.seed)
    first = np.unique(cluster, return_index=True)[1]
    sizes = occurrences(cluster, classes)[first]  # In the class of the cluster's first row.
    chosen = np.zeros(len(sizes), dtype=bool)
    for rows, members in zip(by_class(classes), by_class(classes[first]), strict=False):
        # Rows that hang on other classes' clusters count as far as they are settled, but a class
        # that has few clusters of its own does not make up for the rest.
        missing = fraction * len(rows) - chosen[cluster[rows]].sum()
        wanted, taken = min(missing, 1.2 * fraction * sizes[members].sum()), 0
        members = rng.permutation(members)[:-1]
        for member, size in zip(members.tolist(), sizes[members].tolist(), strict=True):
            # A large cluster goes where most of it falls, and a small one completes the share.
            if taken + (0.5 if 4 * size <= wanted else size / 2) <= wanted:
                chosen[member], taken = True, taken + size
    aside = chosen[cluster]
    # A small class can lie wholly inside clusters that were chosen for other classes.
    lost = np.bincount(classes, ~aside) == 0
    chosen[cluster[lost[classes]]] = False
    return chosen[cluster]


def folds(kin: Kin, count: int) -> np.ndarray:
    """(n,) int64 below `count`: whole clusters, dealt out class by class from the largest down."""
    _, first, cluster, sizes = np.unique_all(clusters(kin))
    luck = np.random.default_rng(kin.settings.seed).random(len(sizes))
    return np.lexsort((luck, -sizes, kin.rows.classes[first])).argsort()[cluster] % count


def clusters(kin: Kin) -> np.ndarray:
    """(n,) int64: the same number for rows that a chain of kin connects."""
    everyone, classes, whole = np.arange(len(kin)), kin.rows.classes, _Components(len(kin))
    for codes in (kin.rows.groups, kin.rows.traits.contents.numpy()):
        whole.link(everyone, np.where(codes == 0, everyone, _first_of_each(codes)))
    if kin.whitening is None or (
        len(kin) > _ALWAYS_COMPARED
        and not kin.shoots
        and sum(shares_with_copies(kin)) < _FEW_COPIES
    ):
        return whole.numbers()
    rungs = [_Components(len(kin)) for _ in _RUNGS]
    for pairs in kin.pairs(kin):
        ones, others, cosines = pairs.where(pairs.queries != pairs.rows)
        across = classes[ones] != classes[others]
        whole.link(ones[across], others[across])
        reached = np.searchsorted(np.negative(_RUNGS), -cosines)
        for number in np.unique(reached[~across]):
            these = ~across & (reached == number)
            rungs[number].link(ones[these], others[these])
    leaders = everyone
    for number, rung in enumerate(rungs):
        rung.link(everyone, leaders)
        leaders = _first_of_each(rung.numbers())
        fits = (number == 0) | (2 * occurrences(leaders) <= kin.rows.counts[classes])
        whole.link(everyone[fits], leaders[fits])
    return whole.numbers()


class _Components:
    """The connected components of links that come in any number, in bounded memory."""

    def __init__(self, size: int) -> None:
        self._numbers = np.arange(size)
        self._waiting: list[np.ndarray] = []
        self._count = 0

    def link(self, ones: np.ndarray, others: np.ndarray) -> None:
        links = np.stack([self._numbers[ones], self._numbers[others]])
        self._waiting.append(links[:, links[0] != links[1]])
        self._count += self._waiting[-1].shape[1]
        if self._count > _WAITING_LINKS:
            self.numbers()

    def numbers(self) -> np.ndarray:
        if self._count:
            links, size = np.concatenate(self._waiting, axis=1), len(self._numbers)
            graph = coo_array((np.ones(self._count, dtype=bool), tuple(links)), shape=(size, size))
            self._numbers = connected_components(graph, directed=False)[1][self._numbers].astype(
                int
            )
        self._waiting, self._count = [], 0
        return self._numbers


def _first_of_each(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]
