"""Sharing work among the processes that `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from cautious._base.devices import pick_device
from cautious._base.errors import CautiousError


@dataclass(frozen=True)
class World:
    """This process's place among all. The default is a process on its own."""

    rank: int = 0
    size: int = 1
    joined: bool = False  # Whether there is a process group, even of one.

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather[Value](self, value: Value) -> list[Value]:
        """Every process's `value`, in order of rank. Waits for all of them."""
        values = [value] * self.size
        if self.joined:
            dist.all_gather_object(values, value)
        return values


ALONE = World()


@contextmanager
def process_group(device: str) -> Iterator[World]:
    """Join the other processes, if there are any, each on its own GPU."""
    alone = int(os.environ.get("WORLD_SIZE", 1)) == 1 and "TORCHELASTIC_RUN_ID" not in os.environ
    if alone or "RANK" not in os.environ:
        yield ALONE
        return
    place, cards = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    here = int(os.environ.get("LOCAL_WORLD_SIZE", place + 1))
    if device.startswith("cuda:") and here > 1:
        raise CautiousError(
            f"device {device} would put all {here} processes on one card; use cuda, and choose "
            "the cards with CUDA_VISIBLE_DEVICES."
        )
    if device in ("auto", "cuda") and 0 < cards < here:
        raise CautiousError(
            f"there are {here} processes for {cards} GPUs; start one for each with "
            f"--nproc-per-node {cards}, or use device cpu."
        )
    chosen = pick_device(f"cuda:{place}" if device == "cuda" else device)
    if on_gpu := chosen.type == "cuda":
        torch.cuda.set_device(place if chosen.index is None else chosen.index)
    # A process that finishes early waits for the slowest, which may take hours.
    dist.init_process_group("nccl" if on_gpu else "gloo", timeout=timedelta(days=2))
    yield World(dist.get_rank(), dist.get_world_size(), joined=True)
    dist.barrier()  # Or gloo may still be freeing a tensor as Python exits, which aborts it.
    dist.destroy_process_group()
