"""Runs benchmarks, and puts each one's result between its markers in docs/benchmarks.md."""

import sys
from importlib import import_module
from pathlib import Path

from benchmarks.timing import BFLOAT16, machine

NAMES = (
    "quality",
    "guarantees",
    "kin",
    "defects",
    "defect_speed",
    "scoring",
    "conformal",
    "extraction",
    "precision",
    "shipping",
    "latency",
    "service",
    "deployment",
    "traffic",
    "labelling",
    "inspection",
    "scaling",
    "imagenet",
)
BY_CPU = ("scoring", "extraction", "service")  # These have a table for each kind of CPU.
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"there is no benchmark {name!r}; choose from {', '.join(NAMES)}.")
    result = import_module(f"benchmarks.{name}").run()
    print(f"## {name}\n\n{result}\n", flush=True)
    marker = f"{name} in float32" if name in BY_CPU and not BFLOAT16 else name
    before, start, rest = PAGE.read_text(encoding="utf-8").partition(f"<!-- {marker} -->\n")
    end = f"<!-- /{marker} -->"
    section = f"{result}\n\n`python -m benchmarks {name}` on {machine()}.\n"
    PAGE.write_text(before + start + section + rest[rest.index(end) :], encoding="utf-8")
