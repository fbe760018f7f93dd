"""Setting rows aside without parting near-copies or groups."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cautious._base.arrays import Matrix, by_class, take
from cautious._base.devices import CPU
from cautious._base.progress import progress
from cautious.density.copies import NEAR_COPY, copy_radii, distance_blocks, is_discrete
from cautious.density.rows import EMBEDDING_COLUMNS, Rows, Space

_SAMPLE_ROWS = 4096


def clusters(
    x: Matrix | None, classes: np.ndarray, groups: np.ndarray, near_copies: float = NEAR_COPY
) -> np.ndarray:
    """(n,) int64: the same number for rows that a group or a chain of near-copies connects.

    classes, groups: (n,) int64, where group 0 is none. Without `x`, only the groups count.
    """
    everyone = np.arange(len(classes))
    leaders = everyone.copy()
    if x is not None:
        sample = take(x, everyone[:: -(-len(x) // _SAMPLE_ROWS)], CPU)
        if not is_discrete(sample):
            # In a one-hot table, distinct rows that differ in one attribute are as close as copies.
            if ((sample == 0) | (sample == 1)).all(0).double().mean() > 0.5:
                near_copies = 0
            space = Space.around(sample, x.shape[1] >= EMBEDDING_COLUMNS)
            with progress(len(x), "finding near-copies") as bar:
                for members in filter(len, by_class(classes)):
                    leaders[members] = members[_leaders(space.encode(x, members), near_copies)]
                    bar.update(len(members))
    mates = np.where(groups == 0, everyone, _first_of_each(groups))
    return _components(len(classes), np.tile(everyone, 2), np.concatenate([leaders, mates]))


def set_aside(classes: np.ndarray, cluster: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """(n,) bool: whole clusters that hold about `fraction` of each class, and never all of it."""
    rng = np.random.default_rng(seed)
    _, first, sizes = np.unique(cluster, return_index=True, return_counts=True)
    chosen = np.zeros(len(sizes), dtype=bool)
    for members in by_class(classes[first]):
        members = rng.permutation(members)
        middles = sizes[members].cumsum() - sizes[members] / 2
        chosen[members[:-1][middles[:-1] <= fraction * sizes[members].sum()]] = True
    aside = chosen[cluster]
    # A small class can lie wholly inside clusters that were chosen for other classes.
    lost = np.bincount(classes, ~aside) == 0
    chosen[cluster[lost[classes]]] = False
    return chosen[cluster]


def cluster_weights(classes: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """(n,) float64: 1/m for each of a cluster's m rows in one class."""
    pairs = classes * (cluster.max() + 1) + cluster
    _, inverse, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    return 1 / sizes[inverse]


def _leaders(rows: Rows, share: float) -> np.ndarray:
    """For each row of a class, the first row of its chain of near-copies."""
    if rows.values.shape[1] < EMBEDDING_COLUMNS or not share:
        contents = np.column_stack([rows.values.numpy(), rows.scales.numpy()])
        return _first_of_each(np.unique(contents, axis=0, return_inverse=True)[1].ravel())
    radii, chain = copy_radii(rows, rows, share), np.arange(len(rows))
    for block, distances in distance_blocks(rows, rows):
        ones, others = (distances <= radii[block, None].to(distances)).nonzero().numpy().T
        if (chain[ones + block.start] != chain[others]).any():
            chain = _components(len(rows), chain[ones + block.start], chain[others])[chain]
    # A chain through most of a class is no run of copies: the class is dense in few dimensions.
    return _leaders(rows, 0) if 2 * np.bincount(chain).max() > len(rows) else _first_of_each(chain)


def _first_of_each(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def _components(size: int, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    links = coo_array((np.ones(len(ones), dtype=bool), (ones, others)), shape=(size, size))
    return connected_components(links, directed=False)[1].astype(np.int64)
