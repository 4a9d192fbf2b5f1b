"""Runs the members of a saved model. It needs only pandas, beside what the members import.

As a program, `python members.py MODEL DATA REQUESTS REPLIES` answers each line of JSON with one.
"""

import contextlib
import gc
import importlib
import json
import os
import re
import select
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from importlib import metadata
from io import StringIO
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

ENTRY = "predict"
IDLE_S = 600
_TURN = threading.Lock()  # The current folder and the imported modules belong to the whole process.


class MemberError(Exception):
    pass


class Member:
    """Its code runs in a folder of links, where `data` has the new rows' files.

    Members often have modules of the same name, so each one's are importable only during its turn.
    """

    def __init__(self, code: Path, data: Path, home: Path) -> None:
        home.mkdir()
        for entry in code.iterdir():
            (home / entry.name).symlink_to(entry)
        (home / "data").symlink_to(data)
        self._home = home
        self._names = {
            entry.stem for entry in code.iterdir() if entry.suffix == ".py" or any(entry.glob("*.py"))
        }
        self._modules: dict[str, ModuleType] = {}

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        with _TURN, contextlib.chdir(self._home), self._own_modules():
            return pd.DataFrame(importlib.import_module(ENTRY).predict(rows))

    @contextlib.contextmanager
    def _own_modules(self) -> Iterator[None]:
        others = self._take_modules()
        sys.modules.update(self._modules)
        sys.path.insert(0, str(self._home))
        try:
            yield
        finally:
            sys.path.remove(str(self._home))
            self._modules = self._take_modules()
            sys.modules.update(others)

    def _take_modules(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in names}


class Members:
    def __init__(self, model: Path, data: Path) -> None:
        self._columns = json.loads((model / "files/columns.json").read_bytes())
        self._temp = tempfile.TemporaryDirectory()
        for entry in (model / "files").iterdir():
            if not os.path.lexists(data / entry.name):
                (data / entry.name).symlink_to(entry)
        folders = sorted((model / "members").iterdir())
        self._members = {code.name: Member(code, data, Path(self._temp.name, code.name)) for code in folders}

    def predict(self, test_csv: str) -> dict[str, str]:
        """Each member's submission, as CSV text."""
        columns = self._columns
        numbers = [name for name, kind in columns["features"].items() if kind == "number"]
        types = dict.fromkeys([*columns["features"], columns["id"]], "str") | dict.fromkeys(numbers, "float")
        rows = pd.read_csv(StringIO(test_csv), dtype=types, keep_default_na=False, na_values=[""])
        submissions = {}
        for name, member in self._members.items():
            try:
                answer = member.predict(rows.copy())
                answer[columns["id"]] = rows[columns["id"]].to_numpy()
            except (Exception, SystemExit) as error:
                reason = "".join(traceback.format_exception_only(error)).strip()
                raise MemberError(f"the predict.py of {name} failed with {reason}") from error
            submissions[name] = answer.to_csv(index=False)
        return submissions


def packages_in_use() -> dict[str, str]:
    """The installed packages that have been imported, and their versions."""
    imported = {name.partition(".")[0] for name in list(sys.modules)}
    found = {}
    for package in metadata.distributions():
        # Ten times as fast as `packages_distributions`, which makes an object of every file.
        listed = package.read_text("RECORD") or package.read_text("top_level.txt") or ""
        if not imported.isdisjoint(re.findall(r"(?m)^(\w+)(?:/__init__\.py,|\.py,|$)", listed)):
            found[package.name] = package.version
    return found


def answer(members: Members, request: dict[str, Any]) -> dict[str, Any]:
    if "rows" not in request:
        return {"python": ".".join(map(str, sys.version_info[:2])), "packages": packages_in_use()}
    try:
        return {"submissions": members.predict(request["rows"])}
    except MemberError as error:
        return {"problem": str(error)}


def serve(model: Path, data: Path, requests: Path, replies: Path) -> None:
    members = Members(model, data)
    with requests.open("rb") as asked, replies.open("w") as answered:
        while select.select([asked], [], [], IDLE_S)[0] and (line := asked.readline()):
            print(json.dumps(answer(members, json.loads(line))), file=answered, flush=True)


if __name__ == "__main__":
    gc.set_threshold(200_000)  # Collecting slows the members' imports.
    serve(*(Path(word).resolve() for word in sys.argv[1:]))
    sys.stdout.flush()
    os._exit(0)  # Tearing the libraries down takes long, and serves nothing.
