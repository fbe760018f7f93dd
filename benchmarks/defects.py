"""Defects caught from good images alone, over random divisions of the good ones."""

import warnings

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks.data import DATA
from cautious import CautiousClassifier, CautiousWarning, extract
from cautious._base.text import markdown_table
from cautious.features.decode import pixels
from cautious.features.encoder import normalized
from cautious.features.patches import without_patches

SETS = ("bottle", "cookies", "tiles", "transistor")
ALPHA, SCENES, FRAMES, BURST_DIVISIONS = 0.05, 25, 3, 4
DIVIDED_IMAGES = 800  # Over all divisions, so that a small set gets more of them.


def files_of(name):
    """The good images, the defective ones, and how many of the good ones train."""
    root = DATA / "defects" / name
    good, bad = (sorted(root.glob(f"*/{kind}/*")) for kind in ("good", "defective"))
    return good, bad, len(list(root.glob("train/good/*")))


@torch.inference_mode()
def recipe_distances(files, n_good, spec):
    """(n, n_good, patches): AnomalyDINO's distance from each patch to each good image."""
    network = timm.create_model(spec.name, pretrained=True, img_size=spec.transform.height).eval()
    images = (torch.tensor(np.asarray(pixels(str(file), spec.transform))) for file in files)
    tokens = (network.forward_features(normalized(one[None], spec.transform)) for one in images)
    patches = torch.nn.functional.normalize(torch.cat(list(tokens))[:, 1:], dim=2)
    table = torch.full((len(files), len(files), patches.shape[1]), torch.inf)
    for row, own in enumerate(patches):
        for other in range(min(row, n_good)):
            cosines = own @ patches[other].T
            table[row, other], table[other, row] = 1 - cosines.amax(1), 1 - cosines.amax(0)
    return table[:, :n_good]


def recipe_flags(table, train, test):
    """With the same rank rule as ours, from training images that are each left out."""
    nearest = table[:, train].amin(1)
    scores = nearest.topk(nearest.shape[1] // 100).values.mean(1).numpy()
    return (1 + (scores[train] >= scores[test, None]).sum(1)) / (1 + len(train)) <= ALPHA


def decided(train, test):
    model = CautiousClassifier(ALPHA).fit(train, ["good"] * len(train))
    made = list(model.decide(test))
    return np.array([row.decision == "unknown" for row in made]), [row.spot for row in made]


def near_mask(file, spot, grid):
    """Whether the mask has a pixel within one patch of the spot."""
    (path,) = (file.parents[2] / "masks").glob(f"{file.stem}.*")
    mask = np.asarray(Image.open(path).convert("L")) > 127
    return bool(
        (np.abs(np.argwhere(mask) - spot[::-1]) <= np.divide(mask.shape, grid)).all(1).any()
    )


def frame_of(file, rng):
    """As the next frame of a burst: moved by a pixel or two, with other sensor noise."""
    image, (left, top) = np.asarray(Image.open(file).convert("RGB")), rng.integers(3, size=2)
    moved = image[top : top - 3, left : left - 3] + rng.normal(0, 2, image[3:, 3:].shape)
    return Image.fromarray(moved.clip(0, 255).astype(np.uint8))


def alarms_after_bursts(good, x, rng):
    pool = rng.permutation(len(good))[:45]
    frames = [frame_of(good[row], rng) for row in pool for _ in range(FRAMES - 1)]
    frames, rates = extract(frames, backbone=x.backbone).features, []
    for _ in range(BURST_DIVISIONS):
        chosen = np.isin(np.arange(len(pool)), rng.permutation(len(pool))[:SCENES])
        train = np.concatenate([x[pool[chosen]], frames[chosen.repeat(FRAMES - 1)]])
        rates.append(
            decided(
                train, x[rng.permutation(np.setdiff1d(np.arange(len(good)), pool[chosen]))[:60]]
            )[0].mean()
        )
    return np.mean(rates)


def figures(name):
    (good, bad, n_train), rng = files_of(name), np.random.default_rng(0)
    x = extract(good + bad, backbone="dinov2", patches=True).features
    table, whole = recipe_distances(good + bad, len(good), x.backbone), without_patches(x)[:]
    found, hits = [], []
    for _ in range(DIVIDED_IMAGES // n_train):
        train, held = np.split(rng.permutation(len(good)), [n_train])
        test = np.append(held, np.arange(len(good), len(x)))
        flags, spots = decided(x[train], x[test])
        others = decided(whole[train], whole[test])[0], recipe_flags(table, train, test)
        caught = (one[len(held) :].mean() for one in (*others, flags))
        found.append([*caught, flags[: len(held)].mean()])
        if (bad[0].parents[2] / "masks").is_dir():
            pairs = zip(bad, spots[len(held) :], strict=True)
            hits += [near_mask(file, spot, x.backbone.patches) for file, spot in pairs]
    return [*np.mean(found, 0), alarms_after_bursts(good, x, rng)], hits


def run():
    warnings.simplefilter("ignore", CautiousWarning)
    results = {name: figures(name) for name in SETS}
    shares, hits = zip(*results.values(), strict=True)
    results["all four"] = np.mean(shares, 0), [hit for own in hits for hit in own]
    header = ["caught by one row an image", "by AnomalyDINO's recipe", "by cautious"]
    return markdown_table(
        ["", *header, "its false alarms", "after bursts", "spot on the defect"],
        [
            [name, *(f"{share:.1%}" for share in own), f"{np.mean(hits):.1%}" if hits else ""]
            for name, (own, hits) in results.items()
        ],
    )
