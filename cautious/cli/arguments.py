"""From flags to what the jobs take. It imports torch, so commands import it only as they run."""

from typing import Any

from cautious._base.errors import CautiousError
from cautious.cli.output import note, say
from cautious.features.encoder import BackboneChoice
from cautious.jobs.reading import Reader

_SWITCH = {"true": True, "yes": True, "false": False, "no": False}


def reader(flags: dict[str, Any]) -> Reader:
    """From a command's arguments, by name. Each command has some of those about its data."""

    def among(*names: str) -> dict[str, Any]:
        return {name: flags[name] for name in names if name in flags}

    network = among("weights", "resize", "precision", "device", "size", "patches")
    layout = among("label", "split", "label_level", "image_folder", "masks")
    return Reader(BackboneChoice(flags.get("backbone"), **network), log=note, tell=say, **layout)


def class_alphas(entries: list[str] | None) -> dict[str, str]:
    parts = [entry.rpartition("=") for entry in entries or ()]
    if bad := ["".join(entry) for entry in parts if not entry[0]]:
        raise CautiousError(f"--class-alpha is {bad[0]!r}; write it as LABEL=ALPHA.")
    return {label: value for label, _, value in parts}


def number_or_word(value: str | None) -> float | str | None:
    try:
        return value and float(value)
    except ValueError:
        return value and value.lower()


def switch_or_word(value: str | None) -> bool | str | None:
    return value and _SWITCH.get(value.lower(), value.lower())
