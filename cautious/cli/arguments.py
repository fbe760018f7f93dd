"""From flags to what the jobs take. It imports torch, so commands import it only as they run."""

from pathlib import Path

from cautious._base.errors import CautiousError
from cautious.cli.output import note, say
from cautious.features.encoder import BackboneChoice
from cautious.jobs.reading import Reader

_SWITCH = {"true": True, "yes": True, "false": False, "no": False}


def reader(
    backbone: str | None,
    weights: Path | None,
    precision: str,
    device: str,
    *,
    resize: str | None = None,
    size: int | None = None,
    patches: bool | None = None,
    label: str | None = None,
    split: str | None = None,
    label_level: str | None = None,
    image_folder: Path | None = None,
    masks: str | None = None,
) -> Reader:
    choice = BackboneChoice(
        backbone, weights, resize, precision, device, size=size, patches=patches
    )
    return Reader(choice, label, split, note, label_level, say, image_folder, masks)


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
