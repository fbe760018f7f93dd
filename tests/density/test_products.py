import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from cautious._base.devices import cpu_has
from cautious.density import products as module
from cautious.density.products import products
from tests.conftest import ROOT

AVX2 = pytest.mark.skipif(not cpu_has("avx2"), reason="needs a CPU with AVX2")


def check(left, right, device="cpu"):
    with torch.autocast(device if torch.cuda.is_available() else "cpu"):
        result = products(
            *(torch.tensor(a, dtype=torch.int8, device=device) for a in (left, right))
        )
    assert result.dtype == torch.int32
    np.testing.assert_array_equal(result.cpu(), left.astype(float) @ right.T.astype(float))


@pytest.mark.parametrize("has", [None, "nothing", pytest.param("avx2", marks=AVX2)])
@pytest.mark.parametrize("shape", [(1, 5, 1), (5, 1, 2), (1, 6, 5000), (17, 9, 100), (4, 3, 5000)])
@pytest.mark.usefixtures("threads")
def test_products_are_exact(shape, has, monkeypatch, device):
    if has:
        monkeypatch.setattr(module, "cpu_has", lambda name: name == has)
        monkeypatch.setattr(module, "_TILE_VALUES", 2 * min(shape[2], 1024))
    rng = np.random.default_rng(0)
    left, right = (rng.choice([127, 127, 126, -127], (count, shape[2])) for count in shape[:2])
    left[0] = right[0] = 127
    check(left, right, device)


def check_pairs():
    """With neighbours that would overflow, within a pair and across two."""
    rng, module.cpu_has, module._PACKED_PRODUCTS = np.random.default_rng(0), "avx2".__eq__, 0
    for threads, (many, few, width) in enumerate(
        [(700, 300, 384), (33, 5, 2048), (9, 7, 8192), (2100, 65, 132), (40, 40, 4)] * 2
    ):
        torch.set_num_threads(1 + threads % 4)
        left = rng.choice([127, 127, 126, -127, 0], (many, width))
        right, spread = np.zeros((few, width)), min(38, 20_000 / width)
        right += (rng.normal(size=right.shape) * spread).round().clip(-127, 127)
        for row in right[:: 1 + 19 * (width == 4)]:
            for start in rng.integers(width - 1, size=1 + width // 128):
                row[start : start + 2] = rng.choice([-127, 127])
        assert module._Pairs.of(torch.tensor(right, dtype=torch.int8)) is not None
        check(left, right)
        check(right, left)


@AVX2
@pytest.mark.parametrize("instructions", ["AVX2", "AVX512_CORE"])
def test_no_pair_overflows_on_a_cpu_without_vnni(instructions):
    code = "from tests.density.test_products import check_pairs; check_pairs()"
    limit = os.environ | {"ONEDNN_MAX_CPU_ISA": instructions}
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=limit, check=True)
