"""Clocks, memory and the name of the machine."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from cautious._base.devices import CPU, fast_bfloat16

BFLOAT16 = fast_bfloat16(CPU)  # Elsewhere it is emulated, and far too slow to be worth timing.


def machine():
    cpu = torch.cpu.get_capabilities()
    extras = [name for name in ("avx512_vnni", "avx512_bf16", "amx_int8") if cpu.get(name)]
    kind = ", ".join(extras) or torch.backends.cpu.get_cpu_capability().lower()
    if not extras and "avx512f" in Path("/proc/cpuinfo").read_text():
        kind += ", with its AVX-512 hidden from the process"
    parts = [f"{cpu['num_logical_cores']} cores of an {cpu['cpu_name']} ({kind})"]
    if torch.cuda.is_available():
        parts.append(torch.cuda.get_device_name())
    return ", ".join([*parts, f"torch {torch.__version__.partition('+')[0]}"])


def seconds(work):
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(contenders, repeats=3):
    """Each one's best time after a warm-up. They take turns, so that drift hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, work in contenders.items():
            times[name].append(seconds(work))
            time.sleep(0.2)  # Another library's idle threads spin for a while.
    return {name: min(taken[1:]) for name, taken in times.items()}


class Run(NamedTuple):
    seconds: float
    gigabytes: float  # The peak beside mapped files, sampled every 10 ms from Linux's /proc.
    output: str


def resident(pid):
    """A process's bytes of memory, beside mapped files."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])


def command(*arguments):
    """Runs `cautious` in a new process."""
    return process(sys.executable, "-m", "cautious", *arguments)


def process(*arguments):
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0
        child = subprocess.Popen([str(argument) for argument in arguments], stdout=output)
        while child.poll() is None:
            with suppress(OSError, IndexError):
                peak = max(peak, resident(child.pid))
            time.sleep(0.01)
        elapsed = time.perf_counter() - start
        if child.returncode:
            raise SystemExit(f"failed: {arguments}")
        output.seek(0)
        return Run(elapsed, peak / 1e9, output.read())
