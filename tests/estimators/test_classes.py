import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from cautious import CautiousClassifier, CautiousError, ConformalClassifier, LinearProbe, load
from tests.support import Blobs, unit


@pytest.fixture(params=[3, 128])
def blobs(request):
    return Blobs(columns=request.param)


def test_under_density_other_classes_stay_exactly_the_same(blobs, device):
    (x, y), new = blobs.draw([30, 700, 41, 600]), blobs.draw(50)[0]
    model = CautiousClassifier(conformity="density", device=device).fit(x[y != 1], y[y != 1])
    p, thresholds = model.predict_p(new), model.thresholds_
    model.add_class(1, x[y == 1])
    np.testing.assert_array_equal(model.predict_p(new)[:, [0, 2, 3]], p)
    model.remove_class(0)
    np.testing.assert_array_equal(model.predict_p(new)[:, 1:], p[:, 1:])
    np.testing.assert_array_equal(model.thresholds_[1:], thresholds[1:])


def test_a_loaded_model_brings_its_calibration_up_to_date(blobs, tmp_path):
    (x, y), (held, held_y) = blobs.draw(40), blobs.draw(25)
    first = CautiousClassifier().fit(
        x[y != 2], y[y != 2], holdout=(held[held_y != 2], held_y[held_y != 2])
    )
    first.save(tmp_path / "model")
    model = load(tmp_path / "model").add_class(2, x[y == 2], holdout=held[held_y == 2])
    updated = model.model_.calibration.rows
    fresh = model.calibrate(held, held_y).model_.calibration.rows
    torch.testing.assert_close(
        updated[updated.classes.argsort(stable=True)].tensors(), fresh.tensors()
    )
    torch.testing.assert_close(
        model.remove_class(2).model_.calibration.rows.tensors(),
        first.model_.calibration.rows.tensors(),
    )


def test_a_refused_change_loses_nothing(blobs):
    x, y = blobs.draw(20)
    model = CautiousClassifier().fit(x, y)
    before = model.predict_p(x)
    refusals = {
        "already has": lambda: model.add_class(1, x),
        "same kind": lambda: model.add_class("nine", x),
        "takes no holdout": lambda: model.add_class(9, x, holdout=x),
        "no class 9": lambda: model.remove_class(9),
    }
    for message, change in refusals.items():
        with pytest.raises(CautiousError, match=message):
            change()
    np.testing.assert_array_equal(model.predict_p(x), before)
    assert model.add_class(9, x[:4] + 5, alpha=0.2).alpha == {
        0: 0.1,
        1: 0.1,
        2: 0.1,
        3: 0.1,
        9: 0.2,
    }
    with pytest.raises(CautiousError, match="needs holdout rows"):
        model.set_params(alpha=0.1).remove_class(9).calibrate(*blobs.draw(9)).add_class(7, x)


def test_explain_names_the_nearest_training_rows(tmp_path):
    blobs = Blobs(columns=128)
    x, y = blobs.draw(60)
    order = np.concatenate([blobs.rng.permutation(180), np.arange(180, 240)])
    x, y, new, paths = x[order], y[order], blobs.draw(5)[0], [f"é/{row}.jpg" for row in range(240)]
    model = CautiousClassifier().fit(x[:180], y[:180], paths=paths[:180])
    model.add_class(3, x[180:], paths=paths[180:]).remove_class(0).save(tmp_path / "model")
    probe = ConformalClassifier(LinearProbe(), gate=True).fit(x, y, paths=paths)
    distances = cdist(unit(new), unit(x))
    for fitted in (load(tmp_path / "model"), probe):
        explained = fitted.explain(new)
        assert [list(row) for row in explained] == [
            fitted.classes_[s].tolist() for s in fitted.predict_set(new)
        ]
        for row, reasons in enumerate(explained):
            for label, (first, *_) in reasons.items():
                assert (y[first.row], first.path) == (label, paths[first.row])
                assert first.distance == pytest.approx(distances[row, first.row], abs=0.01)
                assert fitted is probe or first.distance < distances[row, y == label].min() + 0.01
