"""The demo: handwritten digits through the real backbone, then noise and photographs."""

from pathlib import Path

from cautious.evaluation.metrics import Figures, evaluation, unlabelled_figures
from cautious.evaluation.row_results import row_results
from cautious.jobs.calibrate import fit
from cautious.jobs.division import Division, Recipe
from cautious.jobs.reading import Reader
from cautious.jobs.reports import reporter
from cautious.model import file
from cautious.model.settings import Policy, Settings
from cautious.sources import generated

TRAIN, _TEST, _NOISE = 600, 300, 40


def demo(folder: Path, model_path: Path, report: Path, reader: Reader) -> dict[str, Figures]:
    """The figures of each kind of input. The digits are saved in `folder`."""
    write_report, digits = reporter(report, model_path, False, lambda _: None), generated.digits()
    train = reader.read(generated.save(digits[:TRAIN], folder / "train"))
    test = reader.read(generated.save(digits[TRAIN : TRAIN + _TEST], folder / "test"))
    model = fit(
        Settings(device=reader.choice.device), Policy(), Division(train, None, None), Recipe()
    )
    file.save(model, model_path)
    result = evaluation(model, test.features, test.labels, listed=True)
    write_report(result.results, result.figures, test, result.rows)
    outliers = {"noise": generated.noise(_NOISE), "photographs": generated.photographs()}
    return {"new digits": result.figures} | {
        name: unlabelled_figures(row_results(model, reader.features(source).features))
        for name, source in outliers.items()
    }
