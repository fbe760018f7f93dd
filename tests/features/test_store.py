import shutil

import numpy as np
import pytest
from filelock import FileLock

from cautious import CautiousError, extract, read_features
from cautious._base import tensor_file
from cautious.features import store
from tests.support import picture


@pytest.fixture
def folder(photos, tmp_path):
    return shutil.copytree(photos / "train", tmp_path / "images")


@pytest.fixture
def computed(monkeypatch):
    """How many images each run put through the backbone."""
    counts, run = [], store.run
    monkeypatch.setattr(
        store, "run", lambda backbone, places: counts.append(len(places)) or run(backbone, places)
    )
    return counts


def assert_current(path, folder, tiny):
    stored, fresh = read_features(path), extract(folder, **tiny)
    np.testing.assert_array_equal(stored.features, fresh.features)
    assert stored.paths.tolist() == fresh.paths.tolist()
    assert stored.labels.tolist() == fresh.labels.tolist()
    assert stored.backbone == fresh.backbone


def test_only_changed_images_are_computed_again(folder, tiny, tmp_path, computed):
    for _ in range(2):
        extract(folder, tmp_path / "store", **tiny)
    picture((0, 0, 0), 0).save(folder / "red" / "003.png")
    picture((0, 0, 0), 1).save(folder / "blue" / "new.png")
    (folder / "green" / "000.png").unlink()
    extract(folder, tmp_path / "store", **tiny)
    assert computed == [120, 0, 2]
    assert_current(tmp_path / "store", folder, tiny)


def test_a_damaged_shard_is_noticed_and_redone(folder, tiny, tmp_path, computed):
    extract(folder, tmp_path / "store", **tiny)
    shard = next((tmp_path / "store" / "shards").iterdir())
    shard.write_bytes(shard.read_bytes()[:-99] + b"\1" * 99)
    with pytest.raises(CautiousError, match="damaged"):
        read_features(tmp_path / "store")
    extract(folder, tmp_path / "store", **tiny)
    assert computed[1] < 120
    assert_current(tmp_path / "store", folder, tiny)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_fault_leaves_the_earlier_store_whole(
    folder, tiny, tmp_path, monkeypatch, computed, fault, writes
):
    extract(folder, tmp_path / "store", **tiny)
    allowed, save_file = iter(range(writes)), tensor_file.save_file

    def failing(tensors, path, header):
        if next(allowed, None) is None:
            path.write_bytes(b"half")
            raise fault
        save_file(tensors, path, header)

    with monkeypatch.context() as patch, pytest.raises(type(fault)):  # noqa: PT012
        patch.setattr(tensor_file, "save_file", failing)
        extract(folder, tmp_path / "store", **tiny, resize="pad", overwrite=True)
    assert_current(tmp_path / "store", folder, tiny)
    extract(folder, tmp_path / "store", **tiny, resize="pad", overwrite=True)
    assert computed[-1] == max(0, 120 - 64 * writes)
    assert_current(tmp_path / "store", folder, tiny | {"resize": "pad"})
    assert len(list((tmp_path / "store" / "shards").iterdir())) == 2


def test_other_contents_are_not_overwritten(folder, photos, tiny, tmp_path):
    extract(folder, tmp_path / "store", **tiny)
    with pytest.raises(CautiousError, match="holds features from"):
        extract(folder, tmp_path / "store", **tiny, resize="pad")
    with pytest.raises(CautiousError, match="holds the features of"):
        extract(photos / "test", tmp_path / "store", **tiny)
    with pytest.raises(CautiousError, match="is not a feature store"):
        extract(folder, folder, **tiny, overwrite=True)
    assert_current(tmp_path / "store", folder, tiny)


def test_two_runs_cannot_write_one_store(folder, tiny, tmp_path):
    (tmp_path / "store").mkdir()
    with FileLock(tmp_path / "store" / ".lock"), pytest.raises(CautiousError, match="another run"):
        extract(folder, tmp_path / "store", **tiny)
    with pytest.raises(CautiousError, match="has not finished"):
        read_features(tmp_path / "store")
