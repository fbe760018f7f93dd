import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from cautious.density import blocked
from cautious.density.exact import ExactSum, best_kernel
from cautious.density.rows import Rows
from tests.conftest import ROOT

pytest.importorskip("triton")


@pytest.mark.parametrize(
    ("check", "interpret"), [("agrees_with_float64", "1"), ("compiles_without_spills", "0")]
)
def test_without_a_gpu(check, interpret):
    command = [sys.executable, "-m", "tests.density.kernel_checks", check]
    environment = os.environ | {"TRITON_INTERPRET": interpret}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.cuda(real=True)
def test_on_a_gpu():
    from tests.density.kernel_checks import agrees_with_float64

    agrees_with_float64("cuda")


@pytest.mark.cuda(real=True)
def test_offsets_past_2_to_the_31():
    from cautious.density import triton_kernel

    counts = np.array([2**20, 3000])
    values = torch.randint(-127, 128, (counts.sum(), 2048), dtype=torch.int8, device="cuda")
    ones = torch.ones(len(values), dtype=torch.float64, device="cuda")
    rows = Rows(values, ones / 3300, ones)
    assert best_kernel(rows) is triton_kernel
    sums = [ExactSum(rows, counts, 0.2, kernel)(rows[-40:]) for kernel in (triton_kernel, blocked)]
    torch.testing.assert_close(*sums, atol=1e-3, rtol=0)
