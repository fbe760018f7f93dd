"""Decoding in forked processes. Threads share one interpreter, and cannot keep a large GPU busy."""

import mmap
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from threading import Thread

import numpy as np

from cautious._base.progress import blocks
from cautious.features.decode import pixels
from cautious.features.spec import Transform
from cautious.sources.source import Member

_CHUNK_IMAGES = 16
_CHUNKS_AHEAD = 3  # For each process.
_job: tuple[np.ndarray, Transform, np.ndarray]  # In a worker: locations, transform and frames.


def can_fork(locations: np.ndarray) -> bool:
    """Only files are read there: a child would share an open image's place in its file."""
    allowed = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return allowed and all(isinstance(location, str | Member) for location in locations)


def decoded_in_processes(
    locations: np.ndarray, transform: Transform, processes: int
) -> Iterator[np.ndarray | str]:
    """`pixels` of each location, in order."""
    # Anonymous shared memory, since containers keep /dev/shm small.
    shape = (processes * _CHUNKS_AHEAD, _CHUNK_IMAGES, transform.height, transform.width, 3)
    frames = np.frombuffer(mmap.mmap(-1, int(np.prod(shape))), np.uint8).reshape(shape)
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(processes, context, _start, (locations, transform, frames))
    waiting: deque[tuple[int, Future[list[str | None]]]] = deque()

    def oldest() -> list[np.ndarray | str]:
        slot, problems = waiting.popleft()
        results = zip(problems.result(), frames[slot], strict=False)
        return [frame.copy() if problem is None else problem for problem, frame in results]

    try:
        for number, block in enumerate(blocks(len(locations), _CHUNK_IMAGES)):
            ready = oldest() if len(waiting) == len(frames) else []
            waiting.append((slot := number % len(frames), pool.submit(_decode, block, slot)))
            yield from ready
        while waiting:
            yield from oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def _start(locations: np.ndarray, transform: Transform, frames: np.ndarray) -> None:
    global _job
    _job = locations, transform, frames
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends the work.
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker that outlived a killed run would keep the store locked."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _decode(block: slice, slot: int) -> list[str | None]:
    """Fills a slot of the frames, and returns for each image why it cannot be read, or None."""
    locations, transform, frames = _job
    problems = []
    for frame, location in zip(frames[slot], locations[block], strict=False):
        image = pixels(location, transform)
        problems.append(image if isinstance(image, str) else None)
        if not isinstance(image, str):
            frame[:] = image
    return problems
