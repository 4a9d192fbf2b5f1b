"""Finds the files of a table source. Commands that only read a log import this, so it loads no pandas."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions
from eventflow.tables.file_types import PACKED, SUFFIX, is_table_file
from eventflow.tasks.listing import walk

LOOSE_SUFFIX = rf"\.(?:txt|data|dat){PACKED}"  # Notes and binary files have these too.
# Each role's file names, the likeliest first. A competition may add to them, as in `en_test_2.csv.zip`.
TRAIN_NAMES = ("train", "train_?labels", "labels", r"[a-z]+_train")
TEST_NAMES = ("test", r"[a-z]+_test(_\d+)?")
SAMPLE_NAMES = (r"\w*sample_?submission\w*", "randomPredictions")


class TableFile(TableOptions, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings in a folder's `table.toml`."""

    name: str | None = None
    summary: str = ""


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path | None  # None for a lone file, whose neighbours are no part of the task.
    train: Path | None
    test: Path | None = None
    sample: Path | None = None
    competition: Path | None = None  # The `<id>` folder of an MLE-bench competition.
    settings: TableFile = field(default_factory=TableFile)

    def options(self, given: TableOptions) -> TableOptions:
        """What the user said, and for the rest what `table.toml` says."""
        names = TableOptions.__struct_fields__
        return TableOptions(**{name: getattr(given, name) or getattr(self.settings, name) for name in names})

    def description(self) -> str:
        path = self.folder / "description.md" if self.folder else None
        if path and path.is_file():
            return path.read_text(encoding="utf-8-sig", errors="replace")
        return self.settings.summary


def competition_folder(path: Path) -> Path | None:
    """The `<id>` folder, when `path` is `<id>`, `<id>/prepared` or `<id>/prepared/public`."""
    path = path.resolve()
    for folder in (path, *path.parents[:2]):
        public = folder / "prepared" / "public"
        if public.is_dir() and path in (folder, public.parent, public):
            return folder
    return None


def is_table_source(path: Path, has_target: bool = False) -> bool:
    """A lone file may have any extension, if the user names a column of it."""
    if not path.is_dir():
        return path.is_file() and (has_target or is_table_file(path) or is_loose_table(path))
    if (path / "task.toml").exists():
        return False
    if competition_folder(path) or find_table(path, TRAIN_NAMES[:3]):
        return True
    return find_table(path, ("train",), LOOSE_SUFFIX) is not None


def is_loose_table(path: Path) -> bool:
    return re.search(LOOSE_SUFFIX + "$", path.name, re.IGNORECASE) is not None


def find_table(folder: Path, names: tuple[str, ...], suffix: str = SUFFIX) -> Path | None:
    """The table with the first of these names. Among its copies, a plain CSV comes first."""
    files = sorted(folder.iterdir(), key=lambda file: (file.suffix.lower() != ".csv", file.name))
    matches = (file for name in names for file in files if re.fullmatch(name + suffix, file.name, re.I))
    return next((file for file in matches if file.is_file()), None)


def locate(path: Path) -> Source:
    if not is_table_source(path, has_target=True):
        raise EventflowError(
            f"{path} is no table. Give a CSV, Parquet, JSON or xlsx file, a folder that holds train.csv, "
            "or a prepared MLE-bench competition."
        )
    if path.is_file():
        return Source(path.name.split(".")[0] or "table", None, path)
    competition = competition_folder(path)
    folder = competition / "prepared" / "public" if competition else path.resolve()
    settings = read_settings(folder)
    train = find_table(folder, TRAIN_NAMES)
    test = find_table(folder, TEST_NAMES)
    if train is None and (train := find_table(folder, ("train",), LOOSE_SUFFIX)):
        test = test or find_table(folder, ("test",), LOOSE_SUFFIX)
    return Source(
        name=settings.name or (competition or folder).name,
        folder=folder,
        train=train,
        test=test,
        sample=find_table(folder, SAMPLE_NAMES),
        competition=competition,
        settings=settings,
    )


def read_settings(folder: Path) -> TableFile:
    path = folder / "table.toml"
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
        for key in fields.keys() & {"target", "drop", "missing"}:
            values = fields[key] if isinstance(fields[key], list) else [fields[key]]
            fields[key] = list(map(_as_text, values))
        fields["positive"] = _as_text(fields.get("positive"))
        return msgspec.convert(fields, TableFile)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        keys = ", ".join(TableFile.__struct_fields__)
        raise EventflowError(f"Cannot read {path}: {error}. Its keys are {keys}.") from error


def _as_text(value: object) -> object:
    """A code or a class may be written as a number."""
    return str(value) if isinstance(value, int | float) else value


def source_files(path: Path) -> dict[str, Path]:
    """The files and folders that the package is built from. Never a competition's answers."""
    folder = locate(path).folder
    if folder is None:
        return {path.name: path}
    return {entry.name: entry for entry in sorted(folder.iterdir()) if not _is_clutter(entry)}


def _is_clutter(entry: Path) -> bool:
    """Hidden files, lock files, environments and runs, which come and go beside a user's data."""
    if entry.name.startswith((".", "~$")) or entry.name in ("runs", "__pycache__", "__MACOSX"):
        return True
    return any((entry / marker).exists() for marker in ("events.db", "pyvenv.cfg"))


def table_files(source: Path) -> list[tuple[str, str]]:
    """The user's tables, to be fingerprinted.

    A lone file is listed under a fixed name, so it may be renamed. A folder's other files are fingerprinted
    as copies in the package.
    """
    if source.is_file():
        return list(walk(source, "the source table"))
    if not is_table_source(source):
        return []
    found = locate(source)
    return [(f"source/{path.name}", str(path)) for path in (found.train, found.test, found.sample) if path]
