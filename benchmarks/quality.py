"""Coverage, set size and empty rates on real features, beside other toolkits."""

import warnings

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.data import features
from cautious import CautiousClassifier, CautiousWarning, ConformalClassifier, LinearProbe
from cautious._base.text import markdown_table

SEEDS = 3  # For whatever draws a split.
MODELS = {
    "default (`fused`)": {},
    "`fused`, pooled": {"per_class": False},
    "`fused`, 256 neighbours": {"n_neighbors": 256},
    "`contrast`": {"conformity": "contrast"},
    "`density`": {"conformity": "density"},
}
RECIPE = {"conformity": "density", "normalize": False, "bandwidth": 1, "near_copies": 0}
HEADER = ["coverage", "set size", "one right label", "empty on noise", "on paintings"]


def figures(sets, truth):
    """sets: of the test rows, of noise and of paintings."""
    hits, sizes = sets[0][np.arange(len(truth)), truth], sets[0].sum(1)
    empty = [(~outliers.any(1)).mean() for outliers in sets[1:]]
    return [hits.mean(), sizes.mean(), (hits & (sizes == 1)).mean(), *empty]


def shown(results):
    covered, size, *rates = np.mean(results, axis=0)
    return [f"{covered:.3f}", f"{size:.2f}", *(f"{rate:.1%}" for rate in rates)]


def peers(train, queries, truth):
    """The smallest sets of each toolkit, over its scores and two strengths of a linear probe."""
    from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
    from torchcp.classification import score
    from torchcp.classification.predictor import ClassConditionalPredictor, SplitPredictor

    x, y = train[0].astype(np.float32), np.unique(train[1], return_inverse=True)[1]
    results = {}

    def note(toolkit, choice, sets):
        results.setdefault(toolkit, {}).setdefault(choice, []).append(figures(sets, truth))

    def by_mapie(model):
        return [model.predict_set(rows)[1][:, :, 0] for rows in queries]

    for strength in (30, 300):
        cross = CrossConformalClassifier(LinearProbe(strength, normalize=True), 0.9, "lac", cv=5)
        sets = by_mapie(cross.fit_conformalize(x, y))
        note("MAPIE, pooled", f"LAC, 5 folds, C = {strength}", sets)
        for seed in range(SEEDS):
            fit_x, held_x, fit_y, held_y = train_test_split(x, y, stratify=y, random_state=seed)
            probe = LinearProbe(strength, normalize=True).fit(fit_x, fit_y)
            for name in ("lac", "aps", "raps", "top_k"):
                split = SplitConformalClassifier(probe, 0.9, name, random_state=seed)
                sets = by_mapie(split.conformalize(held_x, held_y))
                note("MAPIE, pooled", f"{name.upper()}, C = {strength}", sets)
            held, *asked = (torch.tensor(probe.predict_proba(r)).log() for r in (held_x, *queries))
            for rule in (score.LAC(), score.APS(), score.RAPS(penalty=0.01, kreg=5), score.SAPS()):
                for kind, make in [
                    ("per class", ClassConditionalPredictor),
                    ("pooled", SplitPredictor),
                ]:
                    torch.manual_seed(seed)
                    predictor = make(rule, device="cpu")
                    predictor.calculate_threshold(held.float(), torch.tensor(held_y), 0.1)
                    sets = [predictor.predict_with_logits(r.float()).bool().numpy() for r in asked]
                    note(f"TorchCP, {kind}", f"{type(rule).__name__}, C = {strength}", sets)
    for toolkit, choices in results.items():
        best = min(choices, key=lambda choice: np.mean(choices[choice], axis=0)[1])
        yield [f"{toolkit} ({best})", *shown(choices[best]), ""]


def cifar80(folder):
    train, (x, y) = features(f"{folder}cifar80_train"), features(f"{folder}cifar80_test")
    noise, paintings, unseen = (
        features(folder + name)[0] for name in ("noise", "paintings", "cifar80_unseen")
    )
    queries = [rows.astype(np.float32) for rows in (x, noise, paintings)]
    truth = np.searchsorted(np.unique(train[1]), y)
    models = {name: CautiousClassifier(**settings) for name, settings in MODELS.items()}
    if not folder:
        models["the paper's recipe"] = CautiousClassifier(**RECIPE)
    models["probe, gated"] = ConformalClassifier(LinearProbe(), gate=True)
    models["probe, gated, `cv=5`"] = ConformalClassifier(LinearProbe(), gate=True, cv=5)
    for name, model in models.items():
        results = []
        for seed in range(SEEDS if name == "probe, gated" else 1):
            model.set_params(random_state=seed).fit(*train)
            results.append(figures([model.predict_set(rows) for rows in queries], truth))
        p = model.novelty_p(np.concatenate([x, unseen]))
        yield [name, *shown(results), f"{roc_auc_score(np.arange(len(p)) < len(x), p):.3f}"]
    yield from peers(train, queries, truth)


def other_sets(folder):
    """name: for each repeat, the training rows, a holdout or None, and the test rows."""
    (x, y), cifar = features(f"{folder}flowers"), features(f"{folder}cifar80_train")
    halves = (np.split(np.random.default_rng(seed).permutation(600), 2) for seed in range(10))
    yield "flowers", [((x[a], y[a]), None, (x[b], y[b])) for a, b in halves]
    yield "grocery", [(features(f"{folder}grocery"), None, features(f"{folder}grocery_shifted"))]
    if not folder:
        yield "imagenet20", [[features(f"imagenet20_{p}") for p in ("train", "holdout", "test")]]
    tails, test = [], features(f"{folder}cifar80_test")
    for rng in map(np.random.default_rng, range(10)):
        sizes = zip(rng.permutation(np.unique(cifar[1])), np.geomspace(80, 2, 80), strict=True)
        own = (rng.permutation(np.flatnonzero(cifar[1] == c))[: round(n)] for c, n in sizes)
        kept = np.concatenate(list(own))
        tails.append(((cifar[0][kept], cifar[1][kept]), None, test))
    yield "cifar80, long tail", tails


def others(folder, backbone):
    outliers = [features(folder + name)[0] for name in ("noise", "paintings")]
    for name, repeats in other_sets(folder):
        for conformity in ("fused", "contrast"):
            results, rare = [], []
            for train, holdout, (x, y) in repeats:
                model = CautiousClassifier(conformity=conformity).fit(*train, holdout=holdout)
                sets, truth = model.predict_set(x), np.searchsorted(model.classes_, y)
                unknown = np.mean([row.decision == "unknown" for row in model.decide(outliers[1])])
                results.append(
                    [*figures([sets, *map(model.predict_set, outliers)], truth), unknown]
                )
                rare += sets[np.arange(len(y)), truth][model.promises_[truth] != "own"].tolist()
            covered, *rest = shown(results)
            covered += f" (rare {np.mean(rare):.3f})" if rare else ""
            yield [f"{name}, {backbone}, `{conformity}`", covered, *rest]


def run():
    warnings.simplefilter("ignore", CautiousWarning)
    backbones = {"": "Inception-v3", "dinov2/": "DINOv2"}
    tables = [
        markdown_table(
            [f"cifar80, {name}", *HEADER, "unseen classes, AUROC"], list(cifar80(folder))
        )
        for folder, name in backbones.items()
    ]
    rows = [row for folder, name in backbones.items() for row in others(folder, name)]
    return "\n\n".join([*tables, markdown_table(["", *HEADER, "paintings `unknown`"], rows)])
