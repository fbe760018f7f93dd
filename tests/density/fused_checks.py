"""Checks of the Triton kernel. Interpreting and compiling each need a process of their own."""

import sys

import numpy as np
import torch

from cautious.density import fused
from cautious.density.copies import LeaveOut
from cautious.density.exact import ExactSum
from cautious.density.reference import reference_log_density
from cautious.density.rows import Space
from tests.support import Blobs


def agrees_with_float64(device="cpu"):
    """Against the reference on the rounded rows, where only float32's error is left."""
    for counts, columns, n_queries in [([1, 130, 7], 200, 131), ([2100, 128], 128, 3)]:
        blobs = Blobs(0, len(counts), columns)
        x, y = blobs.draw(counts)
        queries = torch.tensor(np.concatenate([blobs.outliers(1), blobs.draw(70)[0]])[:n_queries])
        space = Space.around(torch.tensor(x, device=device), normalize=True)
        rows, queries = space.encode(x), space.encode(queries)
        points, asked = (part.values * part.scales[:, None] for part in (rows, queries))
        groups = torch.arange(len(y), device=device) % 5
        kernel = ExactSum(rows, np.array(counts), groups, 0.1, fused)
        log_counts = torch.tensor(counts, device=device).log()
        expected = reference_log_density(asked, points, counts, 0.1)
        torch.testing.assert_close(kernel(queries) - log_counts, expected, atol=1e-3, rtol=0)

        own, classes = slice(0, n_queries), torch.tensor(y, device=device)
        distances = torch.cdist(points[own], points).square()
        leave_out = LeaveOut(classes[own], torch.full_like(rows.norms[own], 0.3), groups[own])
        skipped = (classes[own, None] == classes) & (distances <= 0.3)
        skipped |= (groups[own, None] == groups) & (groups != 0)
        exponents = (-distances / 0.02).masked_fill(skipped, -torch.inf)
        expected = torch.stack([part.logsumexp(1) for part in exponents.split(counts, 1)], 1)
        torch.testing.assert_close(kernel(rows[own], leave_out), expected, atol=1e-3, rtol=0)


def compiles_for_sm_90():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel = fused.piece_sums_kernel
    kinds = {
        "values": "*i8",
        "gain": "*fp32",
        "bias": "*fp32",
        "ceilings": "*fp32",
        "sums": "*fp32",
        "queries": "i32",
    }
    for masked, columns in [(False, 2048), (True, 2048), (True, 200)]:
        constants = fused.TILE | {"N_COLUMNS": columns, "MASKED": masked}
        signature = {
            name: "constexpr" if name in constants else kinds.get(name.rpartition("_")[2], "*i64")
            for name in kernel.arg_names
        }
        aligned = {
            (place,): [["tt.divisibility", 16]]
            for place, kind in enumerate(signature.values())
            if "*" in kind
        }
        source = ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(source, GPUTarget("cuda", 90, 32), fused.LAUNCH)
        assert compiled.asm["cubin"]
        assert "wgmma" in compiled.asm["ptx"]
        assert (
            compiled.metadata.shared <= 99 * 1024
        )  # The most that any Ampere card allows a block.


if __name__ == "__main__":
    globals()[sys.argv[1]]()
