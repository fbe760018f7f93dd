"""From kin to what each query is scored without."""

import numpy as np
from scipy.sparse import csr_array
from xxhash import xxh3_64_intdigest

from cautious.density.leave_out import LeaveOut, same_group
from cautious.kin.kin import Kin
from cautious.kin.search import Pairs

_CROWD = 256  # With more kin than this in one block of its class, a query is part of a long burst.


def leave_out(kin: Kin, queries: Kin, positions: np.ndarray | None = None) -> LeaveOut:
    """Each query's kin among the rows of `kin`. `positions` are the queries' own places there,
    or beyond its end for those that have none.

    A long burst becomes a group, since a list of its pairs would grow with the square of its size.
    """
    groups, row_groups = queries.rows.groups.copy(), kin.rows.groups.copy()
    found = []
    if positions is not None:
        found.append((own := np.flatnonzero(positions < len(kin)), positions[own]))
    for pairs in kin.pairs(queries):
        if len(pairs.rows) > _CROWD:
            own = queries.rows.classes[pairs.queries] == kin.rows.classes[pairs.rows]
            _group_crowds(pairs.where(own), queries, groups, row_groups)
        found.append(pairs.where(~same_group(groups[pairs.queries], row_groups[pairs.rows]))[:2])
    asking, rows = np.concatenate([np.empty((2, 0), dtype=np.int64), *map(np.stack, found)], axis=1)
    listed = csr_array((np.ones(len(rows), bool), (asking, rows)), shape=(len(queries), len(kin)))
    return LeaveOut(queries.rows.classes, groups, row_groups, listed)


def _group_crowds(pairs: Pairs, queries: Kin, groups: np.ndarray, row_groups: np.ndarray) -> None:
    """Puts each crowded query and those of its kin that have no group into one, in place."""
    asking, firsts, counts = np.unique(pairs.queries, return_index=True, return_counts=True)
    crowded = counts > _CROWD
    for query, first, count in zip(asking[crowded], firsts[crowded], counts[crowded], strict=True):
        rows = pairs.rows[first : first + count]
        theirs = row_groups[rows]
        if not groups[query]:  # Named groups have odd codes, and these have even ones.
            made = theirs[(theirs != 0) & (theirs % 2 == 0)]
            groups[query] = made[0] if len(made) else _new_code(queries, query)
        row_groups[rows[theirs == 0]] = groups[query]


def _new_code(queries: Kin, query: int) -> int:
    traits = queries.rows.traits[query : query + 1].tensors().values()
    return (xxh3_64_intdigest(b"".join(part.numpy().tobytes() for part in traits)) >> 2) * 2 + 2


def carried_over(
    before: LeaveOut,
    now: np.ndarray,
    columns: np.ndarray,
    kin: Kin,
    queries: Kin,
    positions: np.ndarray,
) -> LeaveOut:
    """As `leave_out`, after a class has come or gone. Only the new class is searched for kin.

    The queries of `before` are `now` among `queries`, and its rows are at these `columns` among the
    rows of `kin`, or at -1 if they are gone.
    """
    stay, fresh = np.flatnonzero(columns >= 0), np.delete(np.arange(len(queries)), now)
    groups, row_groups = queries.rows.groups.copy(), kin.rows.groups.copy()
    parts = [(before.pairs[:, stay], now, columns[stay])]
    if len(added := np.delete(np.arange(len(kin)), columns[stay])):
        theirs = leave_out(kin, queries[fresh], positions[fresh])
        groups[fresh], row_groups = theirs.groups, theirs.row_groups
        parts.append((theirs.pairs, fresh, np.arange(len(kin))))
        parts.append((leave_out(kin[added], queries[now]).pairs, now, added))
    # A burst that became a group lies in one class, so the old and the new ones never meet.
    groups[now], row_groups[columns[stay]] = before.groups, before.row_groups[stay]
    found = [(pairs.nonzero(), asking, rows) for pairs, asking, rows in parts]
    asking, rows = np.hstack([[asking[at[0]], rows[at[1]]] for at, asking, rows in found])
    listed = csr_array((np.ones(len(rows), bool), (asking, rows)), shape=(len(queries), len(kin)))
    return LeaveOut(queries.rows.classes, groups, row_groups, listed)


def copies_of(
    kin: Kin,
    pooled: np.ndarray,
    without: LeaveOut | None,
    absent: np.ndarray,
    before: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """(n,) float64 each: a row's copies among the rows of `kin`, and among the `pooled` ones.

    Either of two things spares most of the search. `before`, (2, n), is the result from before a
    class came or went, with NaN for new rows; a copy in a class that went still counts, which errs
    on the safe side. Or these are a density's rows, but for the `absent` ones, scored `without`.
    """
    suspects = None
    if before is not None:
        old = np.flatnonzero(~(suspects := np.isnan(before[0])))
        for pairs in kin[old].pairs(kin[suspects], loose=False) if suspects.any() else ():
            suspects[old[pairs.rows]] = True
    elif without is not None:
        suspects = (np.diff(without.pairs.indptr) > 1) | (without.groups != 0) | absent
    counts = np.stack([kin.copies(suspects)] * 2)
    if counts.any() and not pooled.all():
        counts[1] = 0
        counts[1, pooled] = kin[pooled].copies(counts[0, pooled] > 0)
    return tuple(counts if before is None else np.fmax(counts, before))
