"""Checks of the Triton kernel. Interpreting and compiling each need a process of their own."""

import re
import subprocess
import sys
import tempfile

import numpy as np
import torch
from scipy.sparse import csr_array

from cautious.density import blocked, triton_kernel
from cautious.density.exact import ExactSum
from cautious.density.leave_out import LeaveOut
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
        kernel = ExactSum(rows, np.array(counts), 0.1, triton_kernel)
        log_counts = torch.tensor(counts, device=device).log()
        expected = reference_log_density(asked, points, counts, 0.1)
        torch.testing.assert_close(kernel(queries) - log_counts, expected, atol=1e-3, rtol=0)

        own, rng = slice(0, n_queries), np.random.default_rng(0)
        listed = (rng.random((n_queries, len(y))) < 0.03) | np.eye(n_queries, len(y), dtype=bool)
        listed[1, 100:] = True
        distances = torch.cdist(points[own], points).square()
        for groups, pairs in [
            (np.arange(len(y)) % 5, listed),
            (0 * y, listed),
            (y, ~listed & listed),
        ]:
            leave_out = LeaveOut(y[own], groups[own], groups, csr_array(pairs))
            skipped = torch.tensor(pairs | ((groups[own, None] == groups) & (groups != 0)))
            exponents = (-distances / 0.02).masked_fill(skipped.to(device), -torch.inf)
            expected = torch.stack([part.logsumexp(1) for part in exponents.split(counts, 1)], 1)
            for module in (triton_kernel, blocked):
                sums = ExactSum(rows, np.array(counts), 0.1, module)(rows[own], leave_out)
                torch.testing.assert_close(sums, expected, atol=1e-3, rtol=0)


def compiles_without_spills():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel = triton_kernel.piece_sums_kernel
    kinds = {
        "values": "*i8",
        "gain": "*fp32",
        "bias": "*fp32",
        "rows": "*i32",
        "sums": "*fp32",
        "queries": "i32",
    }
    # The most shared memory that a block gets on Hopper, and on any Ampere card.
    cases = [
        (90, triton_kernel.LARGE, 227, False, 2048),
        (90, triton_kernel.LARGE, 227, True, 2048),
        (90, triton_kernel.LARGE, 227, True, 200),
        *((card, triton_kernel.SMALL, 99, True, 2048) for card in (80, 86, 89)),
    ]
    for card, tile, kilobytes, masked, columns in cases:
        launch = {name: value for name, value in tile.items() if name.islower()}
        constants = {name: tile[name] for name in tile.keys() - launch.keys()} | {
            "N_COLUMNS": columns,
            "GROUPED": masked,
            "PAIRED": masked,
        }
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
        compiled = triton.compile(source, GPUTarget("cuda", card, 32), launch)
        assert ("wgmma" if card == 90 else "mma.sync") in compiled.asm["ptx"]
        assert compiled.metadata.shared <= kilobytes * 1024
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(compiled.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        spilled = int(re.search(r"STACK:(\d+)", usage)[1])  # In bytes for each thread.
        print(card, masked, columns, spilled)
        assert spilled <= (1024 if tile is triton_kernel.LARGE else 256), (
            card,
            masked,
            columns,
            spilled,
        )


if __name__ == "__main__":
    globals()[sys.argv[1]]()
