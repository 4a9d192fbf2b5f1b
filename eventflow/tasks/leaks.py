"""Ways in which a task's set-up would make its scores mean nothing."""

import codecs
import contextlib
import csv
import filecmp
import functools
import itertools
import json
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse

from eventflow.tasks.listing import walk
from eventflow.tasks.package import Task, start_files

MAX_SECRETS = 200
MAX_TEXT_BYTES = 20_000_000
MAX_TABLES = 5
MIN_ROWS = 20
MAX_ROWS = 200
_TEXT = (".csv", ".tsv", ".txt", ".json", ".jsonl")
_LIST_INSTALLS = """
import importlib.metadata as m, json, sys
urls = [json.loads(d.read_text("direct_url.json") or "{}") for d in m.distributions()]
editable = [u["url"] for u in urls if u.get("dir_info", {}).get("editable")]
print(json.dumps(editable + [p for p in sys.path if p and not p.startswith((sys.prefix, sys.base_prefix))]))
"""


def copied_answers(task: Task) -> list[str]:
    """Private files that the agent can read, also under another name or with their lines reordered."""
    secrets = (
        (name, path)
        for private in task.private
        for name, path in walk(private, private.name)
        if not name.startswith("private/example")
        and not (task.inputs and Path(path).resolve().is_relative_to(task.inputs))
    )
    by_size = defaultdict(list)
    for name, path in itertools.islice(secrets, MAX_SECRETS):
        by_size[os.path.getsize(path)].append((name, path))
    by_size.pop(0, None)
    if not by_size:
        return []
    prefix = "" if task.info.measures_code else "start/"
    visible = [(prefix + name, f"{task.start}/{name}") for name in start_files(task) if name[-1] != "/"]
    if task.data:
        visible += walk(task.data, "data")
    for name, target in task.links:
        visible += walk(Path(target), name)
    # A private file may lie in a folder that is shown, and is then hidden within it.
    visible = [
        one for one in visible if not f"{one[1]}/".startswith(tuple(f"{path}/" for path in task.private))
    ]
    found = []
    lines_hash = functools.cache(_lines_hash)
    for name, path in visible:
        try:
            size = os.path.getsize(path)
            is_text = size < MAX_TEXT_BYTES and name.endswith(_TEXT)
            # Line endings may differ, so text is also compared with files of a similar size.
            sizes = [other for other in by_size if 0.7 < size / other < 1.4] if is_text else [size]
            candidates = [entry for other in sizes for entry in by_size.get(other, ())]
            for secret, secret_path in candidates:
                if is_text:
                    same = lines_hash(path) == lines_hash(secret_path)
                else:
                    same = filecmp.cmp(path, secret_path, shallow=False)
                if same:
                    found.append(f"{name} is a copy of {secret}, which the agent must not see. Remove it.")
        except OSError:
            continue  # What cannot be read here cannot be read by the agent.
    if not found and not task.built_from:
        found = list(_answers_in_tables([entry for group in by_size.values() for entry in group], visible))
    return found[:10]


def _answers_in_tables(secrets: list[tuple[str, str]], visible: list[tuple[str, str]]) -> Iterator[str]:
    """Tables that hold a private table's columns among others, under the same first column as their key."""
    sought = []
    for secret, (header, *rows) in itertools.islice(_tables(secrets), MAX_TABLES):
        wanted = {row[0]: row[1:] for row in rows[:MAX_ROWS]}
        answers = {tuple(map(_value, column)) for column in zip(*wanted.values(), strict=False)}
        # A few rows, or a constant, could match by chance.
        if len(wanted) >= MIN_ROWS and any(len(set(column)) > 1 for column in answers):
            sought.append((secret, header[0], wanted, answers))
    if not sought:
        return
    for name, (names, *lines) in itertools.islice(_tables(visible), MAX_TABLES):
        for secret, key_name, wanted, answers in sought:
            key = names.index(key_name) if key_name in names else 0
            found = {line[key]: line for line in lines if key < len(line) and line[key] in wanted}
            columns = zip(*(found.get(one, ()) for one in wanted), strict=False)
            if answers <= {tuple(map(_value, column)) for column in columns}:
                yield f"{name} holds the answers of {secret}, which the agent must not see. Remove them."


def _tables(files: list[tuple[str, str]]) -> Iterator[tuple[str, list[list[str]]]]:
    for name, path in files:
        with contextlib.suppress(OSError, UnicodeError, csv.Error):
            if name.endswith((".csv", ".tsv")) and os.path.getsize(path) < MAX_TEXT_BYTES:
                delimiter = "\t" if name.endswith(".tsv") else ","
                with open(path, encoding="utf-8-sig", newline="") as file:
                    rows = [row for row in csv.reader(file, delimiter=delimiter) if row]
                if rows:
                    yield name, rows


def _value(cell: str) -> str:
    try:
        return str(float(cell))
    except ValueError:
        return cell


def _lines_hash(path: str) -> int:
    """A hash that ignores the order of lines, their endings and a byte order mark."""
    lines = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8).strip().splitlines()
    return hash(tuple(sorted(lines)))


def editable_installs(task: Task, python: str) -> list[str]:
    """Folders from which `python` would import the start code, in place of the workspace's copy."""
    code = [name for name in start_files(task) if name.endswith(".py")]
    modules = [name for name in code if name.endswith("/__init__.py") and name.count("/") < 3]
    modules = [name for name in modules if not name.startswith("test")]  # Any project may have tests/.
    if task.start is None or not code:
        return []
    try:
        listed = subprocess.run([python, "-I", "-c", _LIST_INSTALLS], capture_output=True, timeout=30).stdout
        places = json.loads(listed.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        return [f"{python} cannot list its packages. Give --python a working Python, 3.8 or later."]
    for place in places:
        folder = Path(unquote(urlparse(place).path) if place.startswith("file:") else place).resolve()
        if folder.is_relative_to(task.start) or any((folder / name).exists() for name in modules):
            return [
                f"{python} has an editable install that points at {folder}, so imports would get the "
                "original code and not the agent's edits. Uninstall it, or give --python another environment."
            ]
    return []
