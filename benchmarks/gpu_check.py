"""The CUDA tests and the GPU benchmarks, with no network, install or outside data.

Figures go to gpu-check.md in `$OUT` (default `out`), a step at a time. Steps can be picked by
name. `--rehearse` runs the benchmarks tiny on the CPU, to test this script.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from benchmarks import peers
from benchmarks.loops import stock_loop, write_jpegs
from benchmarks.timing import machine, race
from cautious import CautiousClassifier
from cautious._base.progress import blocks
from cautious._base.text import markdown_table
from cautious.conformal.assessment import DECISIONS
from cautious.density.kde import KernelDensity
from cautious.density.rows import Space, unit_length
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.features.spec import ALIASES, DEFAULT_BACKBONE
from cautious.features.store import write_store
from cautious.sources.detect import read_source

REHEARSAL = "--rehearse" in sys.argv
DEVICE = torch.device("cpu" if REHEARSAL else "cuda")
CLASSES, PER_CLASS, QUERIES, IMAGES = (4, 100, 64, 2) if REHEARSAL else (1000, 1281, 50_000, 24_576)
DISTINCT = min(IMAGES, 512)  # The other images are links to these.
BANDWIDTH = 0.13
DEADLINE = time.monotonic() + 480  # No step starts later.


def tests():
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "-r", "f", "--tb=short"],
        capture_output=True,
        text=True,
        timeout=200,
    )
    if result.returncode:
        raise RuntimeError(result.stdout[-8000:])
    return result.stdout.splitlines()[-1]


def problem():
    """Clustered non-negative rows at ImageNet's size, as a density and as unit-length bfloat16."""
    torch.manual_seed(0)
    centres = torch.randn(CLASSES, 2048, device=DEVICE)

    def draw(classes):
        parts = (
            centres[part] + torch.randn(len(part), 2048, device=DEVICE)
            for part in classes.split(65_536)
        )
        return torch.cat([unit_length(part.relu()).bfloat16() for part in parts])

    rows = draw(torch.arange(CLASSES * PER_CLASS, device=DEVICE) // PER_CLASS)
    space = Space.around(rows[::97].float(), normalize=True)
    ids, counts = torch.arange(len(rows)), np.full(CLASSES, PER_CLASS)
    density = KernelDensity(space, space.encode(rows), ids, counts, BANDWIDTH, counts == 0)
    return density, rows, draw(torch.arange(QUERIES, device=DEVICE) % CLASSES)


def scoring():
    density, rows, queries = problem()
    parts = [queries[block] for block in blocks(len(queries), density.batch_size)]
    baseline = peers.torch_blocks(rows, CLASSES, BANDWIDTH, torch.bfloat16, 32_768)

    def ours(part):
        return density.log_density(density.space.encode(part))

    exact = peers.torch_blocks(
        unit_length(rows[: 4 * PER_CLASS].double()), 4, BANDWIDTH, torch.float64, 1
    )
    error = (ours(queries[:64])[:, :4] - exact(unit_length(queries[:64].double()))).abs().mean()
    times = race(
        {
            "cautious": lambda: list(map(ours, parts)),
            "blocked bfloat16 torch": lambda: list(map(baseline, parts)),
        },
        2,
    )
    table = markdown_table(
        [f"{QUERIES:,} queries, {len(rows):,} × 2,048 rows", "seconds"],
        [[name, f"{taken:.3f}"] for name, taken in times.items()],
    )
    target = "The target on an H100 is 0.3 s and half the baseline's time."
    return f"{table}\n\nMean error {error:.4f} nats. {target}"


def whole_model():
    """The public calls, with kin and leave-one-out, on rows that are already on the device."""
    _, rows, queries = problem()
    labels, truth, columns = np.arange(len(rows)) // PER_CLASS, np.arange(QUERIES) % CLASSES, {}
    for conformity in ("fused", "contrast"):
        model = CautiousClassifier(conformity=conformity, device=DEVICE.type)
        calls = {
            "`fit`, seconds": partial(model.fit, rows, labels),
            f"`predict_set`, {QUERIES:,} rows": partial(model.predict_set, queries),
            "`predict_set`, one row": partial(model.predict_set, queries[:1]),
        }
        figures = race(calls, 1)
        figures["coverage"] = model.predict_set(queries)[np.arange(QUERIES), truth].mean()
        columns[f"`{conformity}`"] = figures
    return markdown_table(
        [f"{len(rows):,} rows in {CLASSES:,} classes", *columns],
        [[name, *(f"{column[name]:.3f}" for column in columns.values())] for name in figures],
    )


def process_group():
    """`predict` under torchrun with one rank, which joins NCCL on a GPU, against a plain run."""
    rows = np.random.default_rng(0).normal(size=(300, 128)) + np.eye(128)[np.arange(300) % 3] * 4
    with tempfile.TemporaryDirectory() as name:
        model, data, printed = Path(name, "model"), Path(name, "rows.npz"), []
        CautiousClassifier().fit(rows[:200], np.arange(200) % 3).save(model)
        np.savez(data, features=rows[200:])
        for launcher in ([], ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1"]):
            command = [sys.executable, *launcher, "-m", "cautious", "predict", model, data]
            result = subprocess.run(command, capture_output=True, text=True, timeout=90)
            if result.returncode:
                raise RuntimeError(result.stderr[-8000:])
            printed.append(
                [line for line in result.stdout.splitlines() if line.startswith(DECISIONS)]
            )
    if not printed[0] or printed[0] != printed[1]:
        raise RuntimeError("one rank under torchrun predicts otherwise than a plain run")
    return f"One rank gives the same {len(printed[0])} predictions as a plain run."


def tiles():
    """Other tile shapes for the Triton kernel, on one batch."""
    import triton

    from cautious.density import triton_kernel

    density, _, queries = problem()
    batch, rows = density.space.encode(queries[: density.batch_size]), []
    for (m, n, warps), stages in itertools.product(
        [(128, 128, 4), (128, 128, 8), (256, 128, 8), (128, 256, 8)], (3, 4)
    ):
        shape = {"BLOCK_QUERIES": m, "BLOCK_ROWS": n, "num_warps": warps, "num_stages": stages}
        with patch.dict(triton_kernel.LARGE, shape), patch.dict(triton_kernel.SMALL, shape):
            try:
                taken = f"{1000 * race({0: lambda: density.log_density(batch)}, 2)[0]:.1f}"
            except triton.OutOfResources:
                taken = "does not fit"
        rows.append([f"{m} × {n}, {warps} warps, {stages} stages", taken])
    return markdown_table([f"queries × rows, for {len(batch):,} queries", "ms"], rows)


def extraction():
    return "\n\n".join(
        [*map(extraction_by, ("dinov2", DEFAULT_BACKBONE)), "The target is twice the loop."]
    )


def extraction_by(choice):
    """With random weights, which cost the same time."""
    model, size = ALIASES.get(choice, (choice, None))
    network = timm.create_model(model, num_classes=0).eval()
    for parameter in network.parameters():
        parameter.detach().mul_(0.1)  # Untrained, its features would overflow.
    with tempfile.TemporaryDirectory() as name:
        folder, stores = Path(name), itertools.count()
        save_file(network.state_dict(), folder / "weights.safetensors")
        backbone = Encoder(
            BackboneChoice(choice, folder / "weights.safetensors", device=DEVICE.type)
        )
        if size:
            network.set_input_size(size)
        photos, network = write_jpegs(folder / "in", DISTINCT, (500, 375)), network.to(DEVICE)
        for copy in range(1, IMAGES // DISTINCT):
            shutil.copytree(photos / "photos", photos / str(copy), copy_function=os.link)

        def stock(batch):
            with torch.autocast(DEVICE.type, enabled=not REHEARSAL):
                return network(batch.to(DEVICE, non_blocking=True))

        times = race(
            {
                "cautious, to the store": lambda: write_store(
                    folder / str(next(stores)), read_source(photos), backbone
                ),
                "timm's loop under autocast, all cores decoding": lambda: stock_loop(
                    photos, stock, 64, backbone=model, size=size
                ),
            },
            1,
        )
    return markdown_table(
        [f"{choice}, {IMAGES:,} JPEGs of 500 × 375", "images a second"],
        [[key, f"{IMAGES / taken:.0f}"] for key, taken in times.items()],
    )


def main():
    if not (REHEARSAL or torch.cuda.is_available()):
        sys.exit("gpu-check needs a CUDA device, and torch sees none.")
    path = Path(os.environ.get("OUT", "out"), "gpu-check.md")
    path.parent.mkdir(parents=True, exist_ok=True)
    text, failed = f"# {'A rehearsal' if REHEARSAL else 'GPU check'}\n\n{machine()}\n", []
    steps = [tests, scoring, whole_model, process_group, extraction, tiles]
    named = [step for step in steps if step.__name__ in sys.argv]
    for step in named or (steps[1:-1] if REHEARSAL else steps):
        try:
            result = step() if time.monotonic() < DEADLINE else "Not run: out of time."
        except Exception:  # The other steps are still worth their figures.
            result = f"Failed:\n\n```\n{traceback.format_exc()}```"
            failed.append(step.__name__)
        print(section := f"\n## {step.__name__}\n\n{result}\n", flush=True)
        path.write_text(text := text + section, encoding="utf-8")
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
