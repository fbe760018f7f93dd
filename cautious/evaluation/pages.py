"""Writing a page that is one offline file."""

from datetime import date
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cautious._base.files import check_replaceable, replacing
from cautious._base.text import counted

_SIGNATURE = b'<meta name="generator" content="cautious">'


def check_output(path: Path, overwrite: bool) -> None:
    def is_report(path: Path) -> bool:
        with path.open("rb") as file:
            return _SIGNATURE in file.read(1024)

    check_replaceable(path, "report", is_report, overwrite)


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template(template).render(counted=counted, today=date.today(), **values)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
