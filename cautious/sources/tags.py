"""Cells that hold several labels, such as `bell|leaf` or `['Comedy', 'Drama']`."""

import re
from collections import Counter
from collections.abc import Collection

_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_LIST = re.compile(r"""(?:\{\s*"choices"\s*:\s*)?\[(.*)\]\s*\}?""")


def tags_of(cells: Collection[str]) -> dict[str, list[str]] | None:
    """The labels in each of the distinct `cells`, or None if each is one label.

    A name can hold a comma or a space, so those separate labels only if the parts recur.
    """
    lists = {cell: found[1] for cell in cells if (found := _LIST.fullmatch(cell))}
    quoted = {cell: list(map("".join, _QUOTED.findall(text))) for cell, text in lists.items()}
    if any(len(tags) > 1 for tags in quoted.values()):
        return {cell: quoted.get(cell, [cell] * bool(cell)) for cell in cells}
    for mark in "|;, ":
        split = {
            cell: [tag for part in lists.get(cell, cell).split(mark) if (tag := part.strip())]
            for cell in cells
        }
        alone = {tags[0] for tags in split.values() if len(tags) == 1}
        counts = Counter(tag for tags in split.values() for tag in set(tags))
        recur = [
            alone.issuperset(tags)
            if mark == " "
            else not alone.isdisjoint(tags) or all(counts[tag] > 1 for tag in tags)
            for tags in split.values()
            if len(tags) > 1
        ]
        if 2 * sum(recur) > len(recur):
            return split
    return None
