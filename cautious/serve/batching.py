"""Threads that take the waiting requests a batch at a time."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from threading import Thread

import torch


class Batcher[Request, Reply]:
    """No request waits for others: a batch is what came while the threads were busy.

    Under load each thread keeps to its own cores, as in an extraction. Alone, it takes them all.
    """

    def __init__(
        self,
        work: Callable[[list[Request]], Sequence[Reply]],
        streams: int,
        cores: int,
        batch_size: int,
    ) -> None:
        self._work, self._cores, self._batch_size = work, cores, batch_size
        self._queue: SimpleQueue[tuple[Request, Future[Reply]] | None] = SimpleQueue()
        self._busy = [False] * streams
        self._threads = [Thread(target=self._run, args=[n], daemon=True) for n in range(streams)]
        for thread in self._threads:
            thread.start()

    def submit(self, request: Request) -> Future[Reply]:
        future: Future[Reply] = Future()
        self._queue.put((request, future))
        return future

    def close(self) -> None:
        """After the requests that wait."""
        self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _run(self, number: int) -> None:
        while (taken := self._take()) is not None:
            if not (batch := [pair for pair in taken if pair[1].set_running_or_notify_cancel()]):
                continue
            alone = len(batch) == 1 and self._queue.empty() and not any(self._busy)
            self._busy[number] = True
            threads = self._cores if alone else max(1, self._cores // len(self._busy))
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            try:
                replies = self._work([request for request, _ in batch])
            except Exception as error:  # It belongs to these requests, and the thread goes on.
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), reply in zip(batch, replies, strict=True):
                    future.set_result(reply)
            self._busy[number] = False

    def _take(self) -> list[tuple[Request, Future[Reply]]] | None:
        """A fair share of what waits, so that idle threads get some too. None at the end."""
        batch = [self._queue.get()]
        most = min(self._batch_size, 1 + self._queue.qsize() // max(1, self._busy.count(False)))
        try:
            while len(batch) < most and batch[-1] is not None:
                batch.append(self._queue.get_nowait())
        except Empty:
            pass
        if batch[-1] is None:
            self._queue.put(None)
        return [pair for pair in batch if pair is not None] or None
