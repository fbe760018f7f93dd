"""The ways to make or change a `CautiousClassifier`. Each edits a corpus, and calls the builder."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from cautious._base.errors import CautiousError, listing, warn
from cautious._base.inputs import count_rows, row_hashes
from cautious._base.labels import about_twins, as_labels, class_numbers, labels_like, twins
from cautious.conformal.levels import check_sizes, class_alphas, fewest_rows
from cautious.density.data_kind import decide_kind, widened
from cautious.density.index import import_faiss
from cautious.features.spec import check_untrained
from cautious.heads.calibration_rows import nested_sample
from cautious.model.blueprint import Blueprint, Notes
from cautious.model.build import build, rebuild
from cautious.model.corpus import Corpus, Given, check_sites
from cautious.model.explain import Paths
from cautious.model.model import Model
from cautious.model.patches import check_possible
from cautious.model.schema import Schema
from cautious.model.settings import Policy, Settings, check_unchanged

# Leave-one-out scores the first number of rows, or up to the second to get enough from each site.
_POOL_ROWS, _SITE_ROWS = (10_000, 50_000), 500
_CLASS_ROWS = 100  # It also scores at least this many of each class.


class Tally(NamedTuple):
    trained: int = 0
    calibrated: int = 0
    known: int = 0  # Rows that the model had already.
    withdrawn: int = 0
    strangers: int = 0  # Among the new rows.

    @property
    def changed(self) -> bool:
        return bool(self.trained or self.calibrated or self.withdrawn)


def fit(
    settings: Settings,
    policy: Policy,
    given: Given,
    holdout: Given | None = None,
    sampled: np.ndarray | None = None,
) -> Model:
    """As `CautiousClassifier.fit`. If only the `sampled` rows, (n,) bool, were drawn at random,
    those alone set the thresholds, and a label may be None.
    """
    if settings.n_neighbors:
        import_faiss()
    schema = Schema.of(settings.estimator, given.x)
    corpus = Corpus.of(given._replace(x=schema.check(given.x)), sampled is not None)
    if schema.grid:
        check_possible(settings, len(corpus.names))
    if not len(corpus.names):
        raise CautiousError("every row is a stranger; add rows of some class.")
    kind = decide_kind(corpus.x, corpus.codes + corpus.nameless.any(), settings.normalize)
    plan = Blueprint(settings, policy, replace(schema, kind=kind), Notes(Paths.of(given.paths)))
    corpus = corpus.without_blanks(kind)
    if len(absent := corpus.names[corpus.counts(corpus.trains) == 0]):
        raise CautiousError(f"every row of {listing(absent)} is all zeros; check those features.")
    if found := twins(corpus.names[:0], corpus.names):
        warn(f"{about_twins(found)}; if they are one class, give them one label.")
    if holdout is None and sampled is not None:
        check_untrained(given.x)
        corpus = corpus.marked(calibrates=sampled[corpus.places], pooled=sampled[corpus.places])
    elif holdout is None:
        sizes = np.unique(corpus.sites[corpus.sites != ""], return_counts=True)[1]
        wanted = np.clip(_SITE_ROWS / sizes.min(initial=len(corpus)) * len(corpus), *_POOL_ROWS)
        corpus = _sampled(plan, corpus, wanted / len(corpus), len(corpus.names))
    else:
        check_sites(corpus.sites, holdout)
        corpus += Corpus.holdout(plan, holdout, corpus.names, corpus.groups)
    return build(*_admitted(plan, corpus))


def calibrate(model: Model, settings: Settings, holdout: Given) -> Model:
    """As `CautiousClassifier.calibrate`, with the `settings` that need no refit."""
    check_unchanged(model.settings, settings)
    corpus = model.learned[0].without_calibration()
    corpus += Corpus.holdout(model, holdout, model.classes, corpus.groups)
    check_sites(model.calibration.sites, holdout)
    plan = replace(model, settings=settings).with_notes(caveat=None)
    return rebuild(*_admitted(plan, corpus, model.classes[:0]), model)


def update(
    model: Model,
    given: Given,
    random_sample: Any = False,
    withdrawn: Given | None = None,
    later: Any = False,
) -> tuple[Model, Tally]:
    """As `CautiousClassifier.update`. Rows with the paths and labels of the `withdrawn` go first.

    People label the hard cases, and thresholds from those would be wrong for all others. So new
    rows only train, unless they are a random sample of the inputs. Of those, the `later` ones stand
    for the inputs as they are now.
    """
    (whole, kin), plan, count = model.learned, model, count_rows(given.x)
    corpus = whole if withdrawn is None else whole.less(withdrawn, model.notes.paths)
    tally = Tally(withdrawn=len(whole) - len(corpus))
    if count:
        plan, corpus, new = _read(model, corpus, given)
        if (sampled := np.asarray(random_sample, dtype=bool)).shape not in ((), (count,)):
            raise CautiousError("give random_sample as one true or false, or as one for each row.")
        check_untrained(given.x if sampled.any() else None)
        new = new.marked(calibrates=np.broadcast_to(sampled, count)[new.places])
        new = new.of_welcome_classes(corpus.names, model.notes.removed_classes)
        if kin.by_chance:  # Equal rows are new here, so only a whole batch repeats.
            labels = np.array([*new.names.tolist(), None], dtype=object)[new.codes].tolist()
            batch = row_hashes(new.stack.blocks[0][:]).tobytes() + repr(labels).encode()
            known = np.full(len(new), (digest := xxh3_64_hexdigest(batch)) in model.notes.updates)
            plan = plan.with_notes(updates=(*model.notes.updates, digest))
        else:
            known = corpus.holds(new)
        # Releases up to 0.4.0 dropped a sample's strangers. They belong with its rest, in era 0.
        taken = new.places[known & new.calibrates].max(initial=-1) * (not corpus.eras.any())
        new = new[~known]
        new.check_groups(corpus.groups, given, refuse=bool(new.calibrates.any()))
        if new.calibrates.any():
            check_sites(model.calibration.sites, given)
        if not model.leaves_one_out:  # A sample joins the holdout, unless its class has no other.
            taught = corpus.names[corpus.counts(corpus.trains) > 0]
            taught = np.union1d(taught, new.names[new.counts(~new.calibrates) > 0])
            aside = new.calibrates & ((new.classes(taught) >= 0) | new.nameless | ~new.trains)
            new = new.marked(trains=~aside, calibrates=aside)
        later = np.broadcast_to(later, count)[new.places]
        eras = (corpus.eras.max(initial=0) + 1 + later) * new.calibrates
        eras[new.nameless & (new.places < taken)] = 0
        corpus += new.marked(pooled=new.calibrates, eras=eras)
        counts = (int(rows.sum()) for rows in (new.trains, new.calibrates, known))
        tally = Tally._make([*counts, tally.withdrawn, int(new.nameless.sum())])
    return build(*_admitted(plan, corpus, model.classes), model) if tally.changed else model, tally


def add_class(
    model: Model, label: Any, given: Given, holdout: Given | None, alpha: float | None
) -> Model:
    """As `CautiousClassifier.add_class`. The rows come without labels."""
    corpus, name = model.learned[0], as_labels([label], 1)
    if (holdout is None) != model.leaves_one_out:
        raise CautiousError(
            "the model was calibrated on a holdout, so the new class needs holdout rows "
            "too; give them with --holdout (holdout=)."
            if holdout is None
            else "the model was calibrated by leave-one-out, which takes no holdout; add "
            "the class without one, then calibrate on a holdout of all classes."
        )
    if class_numbers(model.classes, name)[0] >= 0:
        raise CautiousError(f"the model already has a class {label!r}; remove it first.")
    if (name.dtype.kind in "OU") != (model.classes.dtype.kind in "OU"):
        raise CautiousError(
            f"the label {label!r} is not of the same kind as the model's, such as "
            f"{model.classes.tolist()[0]!r}; give a label of that kind."
        )
    if found := twins(model.classes, name):
        warn(f"{about_twins(found)}; if they are one class, remove it again and use update.")

    def named(rows: Given) -> Given:
        return rows._replace(y=name.repeat(len(model.schema.check(rows.x))))

    labels = np.union1d(model.classes, name)
    plan, corpus, new = _read(model, corpus[corpus.classes(name) < 0], named(given))
    new.check_groups(corpus.groups[corpus.trains], given, refuse=True)
    plan = plan.with_left_out(labels).with_alpha_for(
        labels, {} if alpha is None else {label: alpha}
    )
    if holdout is None:
        new = _sampled(plan, new, corpus.pooled.mean(), len(labels))
    else:
        new += Corpus.holdout(plan, named(holdout), name, corpus.groups[~corpus.trains], True)
    check_sites(model.calibration.sites, holdout or given)
    return rebuild(plan, corpus + new, labels, model)


def remove_class(model: Model, label: Any) -> Model:
    """As `CautiousClassifier.remove_class`."""
    corpus, number = model.learned[0], model.class_number(label)
    if number is None or len(model.classes) == 1:
        raise CautiousError(f"{label!r} is the model's only class; add another first.")
    labels = np.delete(model.classes, number)
    plan = model.with_left_out(labels, removed=model.classes[[number]].tolist())
    return rebuild(plan, corpus[corpus.classes(model.classes) != number], labels, model)


def _read(model: Model, corpus: Corpus, given: Given) -> tuple[Model, Corpus, Corpus]:
    """The model and its `corpus`, ready for more training rows; and those."""
    x, first = model.schema.check(given.x), int(model.learned[0].ids.max()) + 1
    labels_like(model.classes, (new := Corpus.of(given._replace(x=x), strangers=True)).names)
    new = new.named_like(model.classes)
    new = new.marked(ids=first + new.ids).without_blanks(model.schema.kind)
    model = model.with_notes(paths=model.notes.paths.extended(first, Paths.of(given.paths)))
    return model, corpus.in_space(widened(model.density.space, new.x)), new


def _sampled(plan: Blueprint, rows: Corpus, rate: float, n_classes: int) -> Corpus:
    """With a seeded sample of each class to calibrate, of which the share `rate` is the pool."""
    check_untrained(rows.x)
    alphas = class_alphas(plan.with_alpha_for(rows.names).policy.alpha, rows.names)
    fewest = np.maximum(5 * fewest_rows(alphas), max(_CLASS_ROWS, _POOL_ROWS[0] // n_classes))
    rows, (chosen, pool) = rows.training(rows.names), np.zeros((2, len(rows)), dtype=bool)
    seed = plan.settings.random_state
    places, pooled = nested_sample(rows.counts(rows.trains), rate, fewest, seed)
    chosen[places], pool[places] = True, pooled
    return rows.marked(calibrates=chosen, pooled=pool)


def _admitted(
    plan: Blueprint, corpus: Corpus, staying: np.ndarray | None = None
) -> tuple[Blueprint, Corpus, np.ndarray]:
    """With the classes that `min_class_size` admits, and of a fitted model the `staying` ones.

    It fails before any long work if even all of them together are too few for α.
    """
    aside, fewest = not corpus.calibrates[corpus.trains].any(), plan.settings.min_class_size
    taught, sizes = corpus.counts(corpus.trains) > 0, corpus.counts(corpus.trains != aside)
    kept = taught & ((sizes >= fewest) | np.isin(corpus.names, () if staying is None else staying))
    rows = f"{fewest} rows" + " in the holdout or val split" * aside
    if not kept.any():
        raise CautiousError(
            f"no class has {rows}, since the largest has {sizes.max():,}; lower --min-class-size, "
            "or drop it to let small classes share a threshold."
        )
    labels, small = corpus.names[kept], taught & ~kept
    told = np.isin(corpus.names, plan.notes.left_out_classes)
    if names := corpus.names[
        small & (~told | (corpus.counts(corpus.fresh & corpus.trains) > 0))
    ].tolist():
        warn(f"left out for having fewer than {rows}: {listing(map(repr, names))}.")
    plan = plan if staying is None else plan.with_alpha_for(labels)
    alphas = class_alphas(plan.policy.alpha, labels, plan.policy.per_class)
    check_sizes(None, alphas.max(keepdims=True), sizes[kept].sum(keepdims=True))
    return plan.with_left_out(labels, corpus.names[small].tolist()), corpus, labels
