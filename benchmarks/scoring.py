"""Exact scoring: 1,024 queries, and one, against 100,000 × 2,048 rows in 100 classes."""

import numpy as np
import torch
from threadpoolctl import threadpool_info

from benchmarks import peers
from benchmarks.data import Synthetic
from benchmarks.timing import BFLOAT16, race
from cautious import CautiousClassifier
from cautious._base.text import markdown_table
from cautious.density.rows import unit_length


def run():
    synthetic, classes = Synthetic(), np.arange(100_000) // 1000
    x, queries = synthetic.rows(classes), synthetic.rows(np.arange(1024) % 100).astype(np.float32)
    model = CautiousClassifier(device="cpu").fit(x, classes)
    h, rows, unit = (
        model.bandwidth_,
        unit_length(torch.tensor(x).float()),
        unit_length(torch.tensor(queries)),
    )
    kernels = {entry["filepath"]: entry.get("architecture") for entry in threadpool_info()}
    blas = next((kernel for path, kernel in kernels.items() if "numpy" in path), "unknown")
    float32, bfloat16 = (
        peers.torch_blocks(rows, 100, h, dtype, 2048) for dtype in (torch.float32, torch.bfloat16)
    )
    by_numpy, flat = peers.numpy_blocks(rows.numpy(), 100, h), peers.faiss_flat(rows.numpy())
    contenders = {
        "cautious, `log_density` in int8": lambda: model.log_density(queries),
        "torch, blocked bfloat16": lambda: bfloat16(unit),
        f"NumPy, blocked float32 ({blas} BLAS)": lambda: by_numpy(unit.numpy()),
        "torch, blocked float32": lambda: float32(unit),
        "FAISS, flat search alone": lambda: flat(unit.numpy()),
    }
    if not BFLOAT16:
        del contenders["torch, blocked bfloat16"]
    truth = peers.torch_blocks(rows, 100, h, torch.float64, 2048)(unit).numpy()
    errors = {
        name: f"{np.abs(np.asarray(work()) - truth).mean():.4f}"
        for name, work in contenders.items()
        if "FAISS" not in name
    }
    times = race(contenders, 5)
    ours = next(iter(times.values()))
    batch = [
        [name, f"{taken:.3f}", f"{taken / ours:.1f}", errors.get(name, "")]
        for name, taken in times.items()
    ]

    def twenty(work):
        return lambda: [work() for _ in range(20)]

    times = race(
        {
            "cautious, `predict_set` in int8": twenty(lambda: model.predict_set(queries[:1])),
            "torch, float32 matrix-vector product alone": twenty(lambda: rows @ unit[0]),
            "NumPy, the same": twenty(lambda: rows.numpy() @ unit[0].numpy()),
        }
    )
    ours = next(iter(times.values()))
    single = [[name, f"{50 * taken:.1f}", f"{taken / ours:.1f}"] for name, taken in times.items()]
    return "\n\n".join(
        [
            markdown_table(["1,024 queries", "seconds", "times ours", "mean error, nats"], batch),
            markdown_table(["one query", "ms", "times ours"], single),
        ]
    )
