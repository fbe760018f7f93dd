"""The extraction loop: threads decode ahead while the network runs."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np

from cautious.features.backbone import Backbone
from cautious.features.decode import pixels
from cautious.features.spec import Transform
from cautious.progress import progress
from cautious.sources.source import Location


def decoded(
    locations: Iterable[Location], transform: Transform, ahead: int
) -> Iterator[np.ndarray | str]:
    """`pixels` of each location, in order, with at most `ahead` of them held at a time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = max(1, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    pool = ThreadPoolExecutor(min(workers, 32))
    waiting: deque[Future[np.ndarray | str]] = deque()
    try:
        for location in locations:
            waiting.append(pool.submit(pixels, location, transform))
            if len(waiting) >= ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run(backbone: Backbone, locations: np.ndarray) -> Iterator[np.ndarray | str]:
    """For each location, in order: (n_features,) float16, or why the image cannot be read."""
    images = decoded(locations, backbone.spec.transform, 3 * backbone.batch_size)
    with progress(len(locations), "extracting", "images") as bar:
        while batch := list(islice(images, backbone.batch_size)):
            readable = [image for image in batch if not isinstance(image, str)]
            rows = iter(backbone(np.stack(readable)) if readable else ())
            yield from (image if isinstance(image, str) else next(rows) for image in batch)
            bar.update(len(batch))
