"""Which changes to a workspace are changes to the code. Only those are measured and committed."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from eventflow.audit.diff import pairs
from eventflow.compute.interpreter import PACKAGES
from eventflow.core.errors import EventflowError
from eventflow.runtime.seeds import COMMENT
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.gitignore import gitignored
from eventflow.store.trees import Entry

SOURCE_SUFFIXES = (
    ".py", ".pyx", ".sh", ".r", ".R", ".jl", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".rs", ".go", ".java",
    ".js", ".mjs", ".ts", ".rb", ".lua", ".pl", "Makefile",
)  # fmt: skip
SETTINGS_SUFFIXES = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")
_NEVER_CODE = ("notebook/", "scratch/", f"{PACKAGES}/")
_LARGEST_NEW_BYTES = 1 << 20
_IMPORT = re.compile(r"\b(?:import|from|require|include|use|mod|source|import_module)\b\s*(?:\([^)]*\)|.*)")


def patterns(lines: Sequence[str]) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise EventflowError(f"A pattern is wrong: {error}. Write it as in .gitignore.") from None


class Scope:
    def __init__(self, edit: Sequence[str], protect: Sequence[str], commands: str) -> None:
        self._edit = patterns(edit) if edit else None
        self._protect = patterns(protect)
        self._named_by_user = "\n".join([commands, *edit])

    def is_editable(self, path: str) -> bool:
        return not self._protect.match_file(path) and (self._edit is None or self._edit.match_file(path))

    def must_undo(self, path: str, *, is_original: bool) -> bool:
        """A new file that is merely outside --edit may stay in the workspace, as scratch."""
        if is_original:
            return not self.is_editable(path)
        return self._protect.match_file(path) and not path.startswith(_NEVER_CODE)

    def code_changes(
        self, blobs: BlobStore, start: str, tree: str, outputs: set[str]
    ) -> dict[str, Entry | None]:
        """Each file that differs from the start and counts as code; None for one that is deleted."""
        is_ignored = gitignored(blobs, start)
        changes: dict[str, Entry | None] = {}
        new = {}
        for pair in pairs(blobs, start, tree):
            path = os.fsdecode(pair.path)
            if path in outputs or not self.is_editable(path):
                continue
            if pair.old:
                changes[path] = pair.new
            elif pair.new and not path.startswith(_NEVER_CODE) and not is_ignored(path):
                new[path] = pair.new
        new = {path: entry for path, entry in new.items() if _may_be_new_code(blobs, start, path, entry)}
        changes |= {path: entry for path, entry in new.items() if _has_its_like_beside(blobs, start, path)}
        return changes | used_by(blobs, new, changes.values(), self._named_by_user)


def text_of(blobs: BlobStore, entry: Entry | None) -> str:
    """Empty for what is no small text file."""
    if (
        entry is None
        or entry.kind != "file"
        or entry.size > _LARGEST_NEW_BYTES
        or blobs.missing([entry.hash])
    ):
        return ""
    content = blobs.get(entry.hash)
    return "" if b"\0" in content else content.decode(errors="replace")


def used_by(
    blobs: BlobStore, files: dict[str, Entry], users: Iterable[Entry | None], text: str = ""
) -> dict[str, Entry]:
    """Those of the files that `users` or `text` import or name, and those that these do in turn."""
    text = "\n".join([text, *(text_of(blobs, entry) for entry in users)])
    return {path: files[path] for path in named_in(text, files, lambda path: text_of(blobs, files[path]))}


def named_in(text: str, paths: Iterable[str], read: Callable[[str], str]) -> set[str]:
    """The paths that a text imports or names, and those that their own texts do in turn."""
    left = set(paths)
    named: set[str] = set()
    while left and text:
        text = COMMENT.sub("", text)
        imported = set(re.findall(r"\w+", " ".join(_IMPORT.findall(text))))
        found = {path for path in left if _is_named(path, text, imported)}
        named |= found
        left -= found
        text = "\n".join(map(read, found))
    return named


def _is_named(path: str, text: str, imported: set[str]) -> bool:
    file = PurePosixPath(path)
    module = file.parent.name if file.stem in ("__init__", "mod", "index") else file.stem
    if path.endswith(SOURCE_SUFFIXES) and module in imported:
        return True
    if file.suffix == ".py" and "/" in path and f"{file.parent.name}.{file.stem}" in text:
        return True
    return file.name in text and re.search(rf"(?<![\w.-]){re.escape(file.name)}(?!\w)", text) is not None


def _may_be_new_code(blobs: BlobStore, start: str, path: str, entry: Entry) -> bool:
    """A checkpoint is no code, and neither is a folder that has taken the place of an original file."""
    places = (trees.lookup(blobs, start, str(folder)) for folder in PurePosixPath(path).parents[:-1])
    if any(place and place.kind != "dir" for place in places) or trees.lookup(blobs, start, path):
        return False
    return entry.kind == "file" and (entry.size == 0 or bool(text_of(blobs, entry)))


def _has_its_like_beside(blobs: BlobStore, start: str, path: str) -> bool:
    """Sources and settings among their like may be used with no mention. Scratch lands in the top folder."""
    file = PurePosixPath(path)
    folder = trees.lookup(blobs, start, str(file.parent)) if "/" in path else None
    if folder is None or not path.endswith((*SOURCE_SUFFIXES, *SETTINGS_SUFFIXES)):
        return False
    return any(one.name.endswith(os.fsencode(file.suffix)) for one in trees.entries(blobs, folder.hash))
