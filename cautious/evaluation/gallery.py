"""The report's inputs: all of them in a few numbers each, and as many pictures as fit."""

from base64 import b64encode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat, zip_longest
from typing import Any

import numpy as np

from cautious._base.arrays import Subset
from cautious._base.progress import blocks
from cautious.evaluation.listing import MOST_INPUTS
from cautious.evaluation.row_results import RowResults
from cautious.evaluation.slider import OUTCOMES, covered_at, outcomes_at
from cautious.features.feature_set import FeatureSet
from cautious.features.thumbnails import address
from cautious.sources.archive import locate, locations_of
from cautious.sources.source import LABEL

PICTURE_BYTES = 3_600_000
_EXPLAINED, _SUPPORTS = 2500, 3
_INPUT_SIDE, _SUPPORT_SIDE = 176, 128


def inputs(result: RowResults, data: FeatureSet) -> dict[str, Any]:
    """`data` has the rows of `result`. Beyond `MOST_INPUTS`, a seeded sample is listed."""
    assert result.listing is not None
    rows = np.sort(np.random.default_rng(0).permutation(len(result))[:MOST_INPUTS])
    model, source, listed = result.model, data.source[rows], result.listed
    names, truth = [model.class_name(label) for label in model.classes.tolist()], result.truth[rows]
    if result.labelled:  # Classes that the model lacks follow its own.
        others, numbers = np.unique(source.column(LABEL)[truth < 0], return_inverse=True)
        truth[truth < 0], names = len(names) + numbers, names + list(map(str, others.tolist()))
    outcomes = np.stack([outcomes_at(result, at) for at in range(len(result.listing.notches))], 1)
    chosen = result.best if result.answers is None else result.answers
    kept = int((listed["members"][rows] != 0).any(0).nonzero()[0].max(initial=0)) + 1
    arrays = {name: listed[name][rows, :kept] for name in ("labels", "members", "percents")} | {
        "truth": truth + 1,
        "best": chosen[rows],
        "novel": result.novel[rows],
        "covered": listed["covered"][rows],
        "sizes": listed["sizes"][rows],
        "outcomes": outcomes[rows],
    }
    return {
        "classes": names,
        "n_classes": len(model.classes),
        "paths": source.names.tolist(),
        "arrays": {name: _packed(values) for name, values in arrays.items()},
        **_pictures(result, data, rows, chosen, outcomes),
    }


def _packed(values: np.ndarray) -> tuple[int, str]:
    """How many bytes each has, and all of them in base 64."""
    kind = np.min_scalar_type(int(values.max())).newbyteorder("<")
    return kind.itemsize, b64encode(values.astype(kind).tobytes()).decode()


def _pictures(
    result: RowResults, data: FeatureSet, rows: np.ndarray, chosen: np.ndarray, outcomes: np.ndarray
) -> dict[str, Any]:
    """By a row's place in `rows`: its picture, and its evidence; and the training rows in that."""
    images: dict[int, str | None] = {}
    evidence: dict[int, dict[int, list[int]]] = {}
    supports: dict[int, list[str | None]] = {}
    places, spent = _by_interest(result, rows, outcomes), 0
    shown = rows[places]
    locations = locations_of(data.source[shown])
    near = list(_evidence(result, data, shown, chosen))
    files = sorted(
        {one.path for found in near for row in found.values() for one in row if one.path}
    )
    located: dict[Any, Any] = dict(zip(files, locate(files), strict=True))
    with ThreadPoolExecutor() as pool:
        for block in blocks(len(places), 8):
            new: dict[int, str | None] = {}
            for place, found in zip(places[block].tolist(), near[block], strict=True):
                evidence[place] = {
                    number: [one.row for one in row] for number, row in found.items()
                }
                new |= {
                    a.row: a.path for row in found.values() for a in row if a.row not in supports
                }
            sides = [_INPUT_SIDE] * len(places[block]) + [_SUPPORT_SIDE] * len(new)
            wanted = [*locations[block], *map(located.get, new.values())]
            heat = [] if result.heat is None else result.heat[shown[block]]
            made = (
                list(pool.map(address, wanted, sides, repeat("WEBP"), chain(heat, repeat(None))))
                if spent < PICTURE_BYTES
                else [None] * len(sides)
            )
            spent += sum(len(one or "") for one in made)
            images |= {
                at: one for at, one in zip(places[block].tolist(), made, strict=False) if one
            }
            for (row, path), one in zip(new.items(), made[len(made) - len(new) :], strict=True):
                supports[row] = [path and "/".join(path.split("/")[-2:]), one]
    return {"images": images, "evidence": evidence, "supports": supports}


def _by_interest(result: RowResults, rows: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Places in `rows`. Each outcome takes its turn, and what went wrong takes three."""
    assert result.listing is not None
    start, order = result.listing.start, np.random.default_rng(0).permutation(len(rows))
    missed = ~covered_at(result, start) & result.labelled
    # So does a row whose answer is wrong at some other notch.
    ever = (outcomes == OUTCOMES.index("wrong")).any(1)
    kinds = (outcomes[:, start] + len(OUTCOMES) * (missed | ever))[rows][order]
    queues = []
    for kind in np.unique(kinds)[::-1]:
        own, turns = order[kinds == kind][:_EXPLAINED], 3 if kind >= len(OUTCOMES) else 1
        queues += [own[turn::turns].tolist() for turn in range(turns)]
    return np.array(
        [at for turn in zip_longest(*queues) for at in turn if at is not None][:_EXPLAINED]
    )


def _evidence(
    result: RowResults, data: FeatureSet, rows: np.ndarray, chosen: np.ndarray
) -> Iterator[dict[int, Any]]:
    """For each row, by class number: the nearest training rows of its best guess and its truth."""
    model = result.model
    if model.head.density is None:
        yield from ({} for _ in rows)
        return
    wanted, each = np.zeros((len(rows), len(model.classes)), dtype=bool), np.arange(len(rows))
    truth = result.truth[rows]
    wanted[each, chosen[rows]] = wanted[each[truth >= 0], truth[truth >= 0]] = True
    # The one label of a set need not be the best guess, at any notch.
    sizes, members = result.listed["sizes"][rows], result.listed["members"][rows]
    for notch, single in enumerate(sizes.T == 1):
        member = (members >> notch & 1).argmax(1)
        wanted[each[single], result.listed["labels"][rows, member][single]] = True
    numbers = {label: number for number, label in enumerate(model.classes.tolist())}
    for found in model.supports(Subset(data.features, rows), wanted, _SUPPORTS):
        yield {numbers[label]: near for label, near in found.items()}
