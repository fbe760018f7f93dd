import pytest

from tests.conftest import ROOT

# These take the backbone a small part of the time.
SMALL_IMAGES = """import functools, cautious
cautious.extract = functools.partial(cautious.extract, size=75)"""


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_runs_and_draws_its_pictures(path, tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")

    def pictures(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return sum("image/png" in output.get("data", {}) for output in outputs)

    notebook = nbformat.read(path, 4)
    saved = pictures(notebook)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SMALL_IMAGES))
    nbclient.NotebookClient(
        notebook, timeout=900, resources={"metadata": {"path": tmp_path}}
    ).execute()
    assert pictures(notebook) == saved > 0
