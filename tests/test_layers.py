"""Each package imports only from those before it, and no modules import each other in a circle."""

import ast
import re
from graphlib import TopologicalSorter

from tests.conftest import ROOT

SOURCE = ROOT / "cautious"


def imports():
    modules = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).replace(
            "file.__init__", "file"
        ): path
        for path in SOURCE.glob("*/**/*.py")
    }
    found = {}
    for name, path in modules.items():
        nodes = [
            node
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom)
        ]
        names = {
            f"{node.module}{end}"
            for node in nodes
            for alias in node.names
            for end in ("", f".{alias.name}")
        }
        found[name] = {other for other in modules if f"cautious.{other}" in names} - {name}
    return found


def test_there_is_no_circle():
    graph = imports()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 100


def test_packages_import_in_the_documented_order():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    order = re.findall(r"^\| `(\w+)/` \|", page, re.M)
    for name, others in imports().items():
        place = order.index(name.partition(".")[0])
        assert [other for other in others if order.index(other.partition(".")[0]) > place] == [], (
            name
        )


def test_no_model_is_untyped():
    assert [
        path.name
        for path in SOURCE.rglob("*.py")
        if re.search(r"\b(model|fitted): Any\b", path.read_text())
    ] == []
