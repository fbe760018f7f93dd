"""The manual's examples run as written, on a small backbone and a free port."""

import re
import shlex
import shutil
from contextlib import ExitStack

import pytest

from cautious.features import encoder, weights
from tests.conftest import ROOT
from tests.running import serving
from tests.support import write_photos

USUAL = "http://127.0.0.1:8000"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_examples(page, photos, cli, tmp_path, monkeypatch):
    if page.stem != "service":  # Its server is another process, and loads the real backbone.
        create = weights.create_network
        monkeypatch.setattr(weights, "create_network", lambda *_: create("resnet18.a1_in1k", None))
    monkeypatch.setattr(encoder, "_usual_size", lambda _: 56)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shutil.copytree(photos, tmp_path / "photos") / "test" / "red", "photos/new")
    write_photos(tmp_path / "photos" / "strangers", 8, colours={"grey": (90, 90, 90)})
    names, address = {}, USUAL
    with ExitStack() as servers:
        for language, code in examples(page):
            if language == "python":
                exec(code.replace(USUAL, address), names)
                continue
            for program, command, *arguments in map(shlex.split, code.splitlines()):
                assert program == "cautious"
                if command == "serve":
                    address = servers.enter_context(serving(*arguments))[1]
                else:
                    cli(command, *arguments)
    assert list((tmp_path / "out").glob("*.safetensors"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
