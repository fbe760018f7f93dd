"""The manual's examples run as written, on a small default backbone."""

import re
import shlex
import shutil

import pytest

from cautious.features import weights
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_examples(page, photos, cli, tmp_path, monkeypatch):
    create = weights.create_network
    monkeypatch.setattr(weights, "create_network", lambda *_: create("resnet18.a1_in1k", None))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shutil.copytree(photos, tmp_path / "photos") / "test" / "red", "photos/new")
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
            continue
        for program, *arguments in map(shlex.split, code.splitlines()):
            assert program == "cautious"
            cli(*arguments)
    assert list((tmp_path / "out").glob("*.safetensors"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
