"""Sharing work among the processes that `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from cautious._base.devices import pick_device

Value = TypeVar("Value")


@dataclass(frozen=True)
class World:
    """This process's place among all. The default is a process on its own."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every process's `value`, in order of rank. Waits for all of them."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values


ALONE = World()


@contextmanager
def process_group(device: str) -> Iterator[World]:
    """Join the other processes, if there are any, each on its own GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield ALONE
        return
    on_gpu = pick_device(device).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    # A process that finishes early waits for the slowest, which may take hours.
    dist.init_process_group("nccl" if on_gpu else "gloo", timeout=timedelta(days=2))
    yield World(dist.get_rank(), dist.get_world_size())
    dist.destroy_process_group()
