"""The paths that a partial capture or restore is limited to."""

from collections.abc import Sequence
from typing import TypeAlias

# Paths as nested names, spelled as `Change.path`. None selects all that lies below.
Selection: TypeAlias = "dict[str, Selection] | None"


def select(paths: Sequence[str] | None) -> Selection:
    """For example, ["a/b", "c"] becomes {"a": {"b": None}, "c": None}."""
    if paths is None:
        return None
    top: dict[str, Selection] = {}
    # The longest go first, so that a folder replaces the paths inside it.
    split = [[part for part in path.split("/") if part not in ("", ".")] for path in paths]
    for parts in sorted(split, key=len, reverse=True):
        if not parts:
            return None
        node: Selection = top
        for part in parts[:-1]:
            assert node is not None
            node = node.setdefault(part, {})
        assert node is not None
        node[parts[-1]] = None
    return top
