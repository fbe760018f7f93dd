"""Training the small network on any labelled source, an epoch at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from xxhash import xxh3_64_hexdigest

from cautious._base import tensor_file
from cautious._base.devices import fast_bfloat16, pick_device
from cautious._base.errors import CautiousError, listing, warn
from cautious._base.files import check_replaceable
from cautious._base.progress import progress
from cautious.features import small_cnn
from cautious.features.encoder import normalized
from cautious.features.extraction import decoded
from cautious.features.small_cnn import MAX_SIDE, MIN_SIDE, SmallCNN, Trained
from cautious.kin.groups import as_groups
from cautious.kin.kin import Kin, KinSettings
from cautious.kin.splits import set_aside
from cautious.sources.source import TRAIN, VAL, Source

_BATCH_IMAGES = 64
_LEARNING_RATE = 2e-3
_ASIDE = 0.3


@dataclass(frozen=True)
class Schedule:
    epochs: int = 10
    side: int = 64
    groups: str | None = None
    seed: int = 0


def train_backbone(
    source: Source,
    path: Path,
    schedule: Schedule,
    device: str = "auto",
    overwrite: bool = False,
    log: Callable[[str], object] = print,
) -> Trained:
    """Train on the train split, or without a val split on 70% of the images, and write `path`.

    Each epoch is saved beside it, so the same call resumes, with the result of an unbroken run.
    """
    if not (MIN_SIDE <= schedule.side <= MAX_SIDE and schedule.epochs >= 1):
        raise CautiousError(
            f"give a size from {MIN_SIDE} to {MAX_SIDE} pixels and at least one epoch."
        )
    source = _training_images(source, schedule)
    assert source.locations is not None
    classes, targets = np.unique(source.labels(), return_inverse=True)
    if len(classes) < 2:
        raise CautiousError("the images have one class; a network needs two or more to learn from.")
    seen = small_cnn.fingerprints(source.locations)
    job = xxh3_64_hexdigest(
        seen.tobytes() + targets.tobytes() + repr((classes.tolist(), schedule)).encode()
    )
    checkpoint = path.with_name(f"{path.name}.checkpoint")
    if finished := _earlier(path, job, overwrite):
        return finished
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(schedule.seed)
        fresh = Trained(
            SmallCNN(schedule.side, len(classes)), schedule.side, classes.tolist(), seen, job, 0, {}
        )
    state = _earlier(checkpoint, job, overwrite) or fresh
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=path.parent) as file:
        readable = _decode_into(file, source, schedule.side)
        images = np.memmap(
            file, np.uint8, "r", shape=(readable.sum(), schedule.side, schedule.side, 3)
        )
        while state.epochs < schedule.epochs:
            state, loss = _epoch(state, images, targets[readable], schedule, pick_device(device))
            state.save(checkpoint)
            log(f"epoch {state.epochs} of {schedule.epochs}: loss {loss:.3f}")
    replace(state, momenta={}).save(path)
    checkpoint.unlink()
    return Trained.load(path)


def _training_images(source: Source, schedule: Schedule) -> Source:
    """Some images must stay unseen, to set the thresholds on."""
    splits = source.splits()
    if (splits == TRAIN).any():
        source = source.select(splits == TRAIN)
        if (splits == VAL).any():
            return source
    classes = np.unique(source.labels(), return_inverse=True)[1]
    groups = as_groups(source.groups(schedule.groups) if schedule.groups else None, len(source))
    kin = Kin.of_equal_rows(None, classes, groups, KinSettings(seed=schedule.seed % 2**32))
    return source.select(~set_aside(kin, _ASIDE))


def _earlier(path: Path, job: str, overwrite: bool) -> Trained | None:
    """What this same job left at `path`. Another job's work is kept, unless `overwrite`."""
    check_replaceable(
        path, "backbone", lambda path: tensor_file.holds(path, small_cnn.KIND), overwrite
    )
    if not tensor_file.holds(path, small_cnn.KIND):
        return None
    earlier = Trained.load(path)
    if earlier.job != job and not overwrite:
        raise CautiousError(
            f"{path} was trained on other images or with other settings; choose another path, or "
            "replace it with --overwrite."
        )
    return earlier if earlier.job == job else None


def _decode_into(file: IO[bytes], source: Source, side: int) -> np.ndarray:
    """Writes the pixels of each readable image, and returns (n,) bool: which those are."""
    assert source.locations is not None
    readable = []
    with progress(len(source), "decoding", "images") as bar:
        for image in decoded(source.locations, small_cnn.transform(side), 256):
            readable.append(not isinstance(image, str))
            if not isinstance(image, str):
                file.write(image.tobytes())
            bar.update()
    file.flush()
    unreadable = source[~np.array(readable)].paths()
    if len(unreadable) == len(source):
        raise CautiousError(f"no image could be read, such as {unreadable[0]}; check the files.")
    if len(unreadable):
        warn(f"{len(unreadable):,} images could not be read: {listing(unreadable, 3)}.")
    return np.array(readable)


def _epoch(
    state: Trained,
    images: np.ndarray,
    targets: np.ndarray,
    schedule: Schedule,
    device: torch.device,
) -> tuple[Trained, float]:
    """One pass of Adam, whose rate falls linearly to 0 over all epochs, and its mean loss."""
    network = state.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizer, parameters = (
        torch.optim.AdamW(network.parameters()),
        dict(network.named_parameters()),
    )
    for key, value in state.momenta.items():
        name, _, part = key.rpartition(".")
        optimizer.state[parameters[name]][part] = value if part == "step" else value.to(device)
    order = np.random.default_rng([schedule.seed % 2**32, state.epochs]).permutation(len(images))
    batches, total = (
        np.array_split(order, -(-len(order) // _BATCH_IMAGES)),
        torch.zeros((), device=device),
    )
    with progress(len(order), f"epoch {state.epochs + 1}", "images") as bar:
        for step, batch in enumerate(batches):
            done = (state.epochs + step / len(batches)) / schedule.epochs
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - done)
            pixels = normalized(
                torch.tensor(images[batch], device=device), small_cnn.transform(state.side)
            )
            with torch.autocast(device.type, torch.bfloat16, enabled=fast_bfloat16(device)):
                loss = cross_entropy(network(pixels), torch.tensor(targets[batch], device=device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
            bar.update(len(batch))
    momenta = {
        f"{name}.{part}": value
        for name, parameter in parameters.items()
        for part, value in optimizer.state[parameter].items()
    }
    return replace(state, epochs=state.epochs + 1, momenta=momenta), total.item() / len(batches)
