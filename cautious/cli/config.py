"""`--config FILE.yaml`: the same options as the flags, which win."""

from collections import Counter
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import typer
import yaml

from cautious._base.errors import CautiousError
from cautious._base.text import read_text

_MAX_BYTES = 8 << 20
_NOTHING = ("", "~", "null", "Null", "NULL")


class _Loader(yaml.BaseLoader):
    """Builds only strings, lists and mappings, so `007` and `no` stay as typed."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        written = Counter(key.value for key, _ in node.value if isinstance(key.value, str))
        if repeated := [key for key, count in written.items() if count > 1]:
            raise CautiousError(f"the config gives {repeated[0]!r} twice; keep one.")
        return super().construct_mapping(node, deep)


def apply_config(context: typer.Context, path: Path | None) -> None:
    """Top-level keys go to every command that has them; a command's section goes to it alone."""
    if path is None:
        return
    commands = _options(context.find_root().command)
    name = _key(context.command_path.split()[1])
    shared = _keyed(path, _read(path), set(commands).union(*commands.values()))
    # `label` is a command and an option. With a single value, it is the option.
    options = {key for key in set().union(*commands.values()) if isinstance(shared.get(key), str)}
    named = [key for key in commands if key in shared and key not in options]
    sections = {key: _keyed(path, shared.pop(key), commands[key]) for key in named}
    values = shared | sections.get(name, {})
    context.default_map = {
        parameter.name: _value(path, key, values[key], parameter.multiple)
        for parameter in context.command.params
        for key in _keys(parameter) & values.keys()
        if parameter.name and values[key] not in _NOTHING
    }


def _read(path: Path) -> Any:
    try:
        return yaml.load(read_text(path, _MAX_BYTES).expandtabs(2), _Loader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise CautiousError(
            f"{path}{f', line {mark.line + 1},' if mark else ''} is not valid YAML "
            f"({getattr(error, 'problem', None) or 'unreadable text'}); write lines like "
            "'alpha: 0.1', and Windows paths in single quotes."
        ) from None


def _keyed(path: Path, section: Any, known: set[str]) -> dict[str, Any]:
    if not isinstance(section, dict):
        raise CautiousError(f"{path} does not hold options; write lines like 'alpha: 0.1'.")
    values = {}
    for written, value in section.items():
        if (key := _key(written)) not in known:
            close = get_close_matches(key, known, 1)
            hint = f"did you mean {close[0]!r}?" if close else "--help lists the options."
            raise CautiousError(f"{path} has an unknown key {written!r}; {hint}")
        values[key] = value
    return values


def _value(path: Path, key: str, value: Any, multiple: bool) -> Any:
    if (
        multiple
        and isinstance(value, dict)
        and all(isinstance(item, str) for item in value.values())
    ):
        value = [f"{label}={item}" for label, item in value.items()]
    items = value if multiple and isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise CautiousError(f"{path} gives {key!r} a list or a section; give it one value.")
    return items if multiple else value


def _options(group: Any) -> dict[str, set[str]]:
    """The keys of each command, with those of its subcommands."""
    return {
        _key(name): {
            key
            for leaf in getattr(command, "commands", {name: command}).values()
            for parameter in leaf.params
            for key in _keys(parameter)
        }
        for name, command in group.commands.items()
    }


def _keys(parameter: Any) -> set[str]:
    return {_key(flag) for flag in parameter.opts if len(flag) > 2} - {"config"}


def _key(written: str) -> str:
    return written.strip().lstrip("-").lower().replace("-", "_").replace(" ", "_")
