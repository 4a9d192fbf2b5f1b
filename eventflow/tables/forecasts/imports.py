"""A program for the sandbox: writes found.json, the installed packages that the code under data/ imports."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path


def imported(folder: Path) -> Iterator[str]:
    for path in folder.rglob("*.py"):
        with suppress(OSError, SyntaxError, ValueError):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    yield node.module.partition(".")[0]


if __name__ == "__main__":
    providers = metadata.packages_distributions()
    names = {name for module in imported(Path("data/members")) for name in providers.get(module, ())}
    Path("found.json").write_text(json.dumps({name: metadata.version(name) for name in names}))
