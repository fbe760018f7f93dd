import subprocess
import sys

import numpy as np
import pytest
from filelock import FileLock

from cautious import extract
from cautious.features import extraction
from cautious.features.decode import pixels
from cautious.features.forked import can_fork, decoded_in_processes
from cautious.features.spec import Transform
from cautious.sources.detect import read_source
from cautious.sources.generated import noise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its decoders")
TRANSFORM = Transform(24, 32, "crop", 1, "bicubic", (0,) * 3, (1,) * 3)
KILLED = """
import os, sys, numpy as np, filelock
from cautious.features.forked import decoded_in_processes
from cautious.features.spec import Transform
lock = filelock.FileLock(sys.argv[1]).acquire()
images = decoded_in_processes(np.array(["none"] * 999), Transform(8, 8, "crop", 1, "", (), ()), 3)
next(images)
os.kill(os.getpid(), 9)
"""


def test_processes_give_the_same_pixels_in_order(photos):
    locations = np.insert(read_source(photos).locations, [0, 17, 240], "missing.png")
    assert can_fork(locations)
    assert not can_fork(noise(1).locations)
    results = list(decoded_in_processes(locations, TRANSFORM, 2))
    for result, location in zip(results, locations, strict=True):
        np.testing.assert_array_equal(result, pixels(location, TRANSFORM))


def test_the_workers_of_a_killed_run_let_go_of_its_lock(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "lock"]).returncode == -9
    with FileLock(tmp_path / "lock", timeout=10) as lock:
        assert lock.is_locked


@pytest.mark.cuda
def test_a_gpu_gets_the_same_features_from_processes(photos, tiny, monkeypatch):
    options = tiny | {"device": "cuda", "precision": "float32"}
    expected = extract(photos, **options).features
    monkeypatch.setattr(extraction, "_FORKED_IMAGES", 1)
    monkeypatch.setattr(extraction, "_FORKED_CORES", 2)
    np.testing.assert_array_equal(extract(photos, **options).features, expected)
