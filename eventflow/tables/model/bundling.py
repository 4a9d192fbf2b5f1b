"""Copies the modules that a saved model needs, as a package that stands without eventflow."""

import re
import sys
from importlib import metadata
from pathlib import Path
from types import ModuleType

import eventflow

PACKAGE = "runtime"
_ROOT = Path(eventflow.__file__).parent
_PLACES = ("tables/model", "tables", "core")  # After the entry's own. The first with the name is used.
_IMPORT = re.compile(
    r"(?m)^from eventflow\.(?:core|tables\.model|tables\.forecasts|tables)(?:\.(\w+))? import (.*)"
)
_ENTRY = '''"""{doc}"""

if __package__:
    from .{package}.standalone import main, predict
else:
    from {package}.standalone import main, predict

__all__ = ["predict"]

if __name__ == "__main__":
    main()
'''


def bundle(model: Path, standalone: ModuleType) -> dict[str, str]:
    """Write predict.py and its package. Returns the libraries that they need, and their versions here."""
    (model / "predict.py").write_text(_ENTRY.format(doc=standalone.__doc__, package=PACKAGE))
    folder = model / PACKAGE
    folder.mkdir()
    (folder / "__init__.py").write_text('"""Reads new rows, and runs the members."""\n')
    libraries = {"openpyxl"}  # pandas imports it for a workbook.
    places = [Path(standalone.__file__ or "").parent, *(_ROOT / place for place in _PLACES)]
    wanted = ["standalone"]
    while wanted:
        name = f"{wanted.pop()}.py"
        if (folder / name).exists():
            continue
        source = next(path for place in places if (path := place / name).exists())
        text = source.read_text(encoding="utf-8")
        for module, names in _IMPORT.findall(text):
            wanted += [module] if module else names.split(", ")
        text = _IMPORT.sub(r"from .\1 import \2", text)
        libraries.update(re.findall(r"(?m)^(?:import|from(?= \S+ import)) (\w+)", text))
        (folder / name).write_text(text, encoding="utf-8")
    return {name: metadata.version(name) for name in libraries - sys.stdlib_module_names}
