"""Noticing that a change touches a fixed random seed.

A program that fixes its own seed scores the same each time, so another seed looks like a sure gain. No
statistic can see that; only the code shows it.
"""

import re
from collections import Counter

from eventflow.store import trees
from eventflow.store.blobs import BlobStore, MissingBlobError

# As in `SEED = 2`, `random_state=2`, `"seed": 2`, `--seed 2`, `manual_seed(2)` and `seed + 2`.
_SEED = re.compile(
    r"""(?P<name>(?i:\w{0,30}seed(?:_(?:everything|all|value|base|offset))?)
        |random_state|default_rng|RandomState|Random|PRNGKey|srand|mt19937\w*)
    (?:["')\]]*\s*(?::\s*int\s*=|<-|[=:(+*^-]|,\s*(?:type=int,\s*default=)?)|(?<=-seed)\s|(?<=SEED)\s)
    \s*["']?(?P<value>\d+)\b(?!\.\d)""",
    re.VERBOSE,
)
COMMENT = re.compile(r"(?:^|\s)#(?!define|include).*|(?:^|;)[ \t]*//.*", re.MULTILINE)
_SOURCE = re.compile(
    r"\.(py|ipynb|sh|r|jl|c|cc|cpp|cu|h|rs|go|java|js|ts|lua|toml|ya?ml|json|cfg|ini|gin|env)$|Makefile$",
    re.I,
)
_LARGEST_BYTES = 1 << 20
_MOST_FILES = 200
_MOST_NAMED = 3


def seed_edits(blobs: BlobStore, old_tree: str, new_tree: str, *, new_ones_too: bool) -> list[str]:
    """Each fixed seed that a source file changes. With `new_ones_too`, also each that it adds."""
    changes = trees.diff(blobs, old_tree, new_tree)
    sources = [one for one in changes if one.blob and _SOURCE.search(one.path) and one.path[0] != "."]
    found = []
    for change in sources[:_MOST_FILES]:
        before = _text(blobs, trees.lookup(blobs, old_tree, change.path))
        after = _text(blobs, trees.lookup(blobs, new_tree, change.path))
        found += [f"{change.path}: {edit}" for edit in edits_in(before, after, new_ones_too=new_ones_too)]
    return found[:_MOST_NAMED]


def fixed_seeds(code: str) -> Counter[tuple[str, str]]:
    """How often each name is given each value."""
    return Counter(_SEED.findall(COMMENT.sub("", code)))


def edits_in(before: str, after: str, *, new_ones_too: bool = False) -> list[str]:
    old = fixed_seeds(before)
    new = fixed_seeds(after)
    replaced = dict((old - new).keys())
    edits = []
    for name, value in new - old:
        if name in replaced:
            edits.append(f"{name} {replaced[name]} to {value}")
        elif new_ones_too and value not in {known for _, known in old}:
            edits.append(f"{name} {value}")
    return edits


def _text(blobs: BlobStore, entry: trees.Entry | None) -> str:
    if entry is None or entry.kind != "file" or entry.size > _LARGEST_BYTES:
        return ""
    try:
        return blobs.get(entry.hash).decode(errors="replace")
    except MissingBlobError:  # A gc may have dropped an anchor's older version.
        return ""
