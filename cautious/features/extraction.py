"""The extraction loop, which keeps every core busy with decoding or with the network."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import batched

import numpy as np
import torch

from cautious._base.progress import blocks, progress
from cautious.features.decode import pixels
from cautious.features.encoder import Encoder
from cautious.features.forked import can_fork, decoded_in_processes
from cautious.features.spec import Transform
from cautious.sources.source import Location

Row = np.ndarray | str  # Pixels or features, or why the image cannot be read.

_MAX_DECODERS = 32
_FORKED_IMAGES, _FORKED_CORES = 4096, 6  # With fewer, processes are not worth starting.
_MAX_STREAMS = 8  # More would wait for each other's Python.


def run(backbone: Encoder, locations: np.ndarray) -> Iterator[Row]:
    """For each location, in order: (n_features,) float16, or why the image cannot be read."""
    batches = _in_streams if backbone.device.type == "cpu" else _fed
    with progress(len(locations), "extracting", "images") as bar:
        for batch in batches(backbone, locations):
            yield from batch
            bar.update(len(batch))


def batch_rows(backbone: Encoder, locations: Iterable[Location]) -> list[Row]:
    """As `run`, for one batch and in the caller's thread."""
    return _features(
        backbone, [pixels(location, backbone.spec.transform) for location in locations]
    )


def streams() -> tuple[int, int]:
    """How many threads each run their own batches on a CPU, and the cores that they share."""
    # torchrun asks for 1 thread.
    cores = _cores() if "LOCAL_WORLD_SIZE" in os.environ else torch.get_num_threads()
    return min(cores, _MAX_STREAMS), cores


def decoded(locations: Iterable[Location], transform: Transform, ahead: int) -> Iterator[Row]:
    """`pixels` of each location, in order, with at most `ahead` of them held at a time."""
    return _in_order(
        partial(pixels, transform=transform), locations, min(_cores(), _MAX_DECODERS), ahead
    )


def _fed(backbone: Encoder, locations: np.ndarray) -> Iterator[list[Row]]:
    """On a GPU: other cores decode ahead while the network runs."""
    transform, cores = backbone.spec.transform, min(_cores(), _MAX_DECODERS)
    many = len(locations) >= _FORKED_IMAGES and cores >= _FORKED_CORES
    if many and can_fork(locations) and not backbone.spec.patches:  # They pass on no sizes.
        images = decoded_in_processes(locations, transform, cores - 1)
    else:
        images = decoded(locations, transform, 3 * backbone.batch_size)
    for batch in batched(images, backbone.batch_size):
        yield _features(backbone, batch)


def _in_streams(backbone: Encoder, locations: np.ndarray) -> Iterator[list[Row]]:
    """On a CPU: each stream decodes and runs its own batches on its own cores. Cores that share
    one batch wait for each other after every layer, and longest when one of them is decoding.
    """
    batches = [locations[block] for block in blocks(len(locations), backbone.batch_size)]
    threads, (count, cores) = torch.get_num_threads(), streams()
    count = max(1, min(count, len(batches)))

    def work(batch: np.ndarray) -> list[Row]:
        if torch.get_num_threads() != cores // count:
            torch.set_num_threads(cores // count)  # For this thread, and for later new ones.
        return batch_rows(backbone, batch)

    try:
        yield from _in_order(work, batches, count, 4 * count)
    finally:
        torch.set_num_threads(threads)


def _features(backbone: Encoder, batch: Sequence[Row]) -> list[Row]:
    readable = [image for image in batch if not isinstance(image, str)]
    rows = iter(backbone(readable) if readable else ())
    return [image if isinstance(image, str) else next(rows) for image in batch]


def _in_order[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int
) -> Iterator[Result]:
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) >= ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    """This process's share of the machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
