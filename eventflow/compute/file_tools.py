"""The file tools. They run outside the sandbox, so they must never follow a link out of the workspace.

A path is first resolved and checked, and then opened one name at a time with no link followed. A job
that swaps a folder for a link between the two steps gets an error, and nothing else.
"""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from eventflow.compute.input_links import input_links
from eventflow.compute.interface import Sandbox, ToolError
from eventflow.compute.secrets import redact
from eventflow.compute.view import access, shared_view, within
from eventflow.compute.walk import walk_folder
from eventflow.core.units import format_size, headline

_PAGE_CHARS = 16_000
_LINE_BYTES = 1 << 18
_EDIT_BYTES = 16 << 20


class FileTools:
    """The tools for one workspace. Every method blocks."""

    def __init__(self, root: Path, sandbox: Sandbox) -> None:
        self._root = os.path.realpath(root)
        self._sandbox = sandbox
        self._linked = {name: os.path.realpath(target) for name, target in input_links(sandbox).items()}

    def read(self, path: str, offset: int | None, limit: int | None) -> str:
        """Up to `limit` lines, from the line `offset`, counted from 1."""
        if (offset or 0) < 0 or (limit is not None and limit < 1):
            raise ToolError("offset is a line number, from 1, and limit a number of lines, at least 1.")
        first = offset or 1
        page = ""
        number = 0
        with _explained("read", path), _open(self._readable(path), path) as file:
            for number, raw in enumerate(_lines(file), 1):
                if number < first:
                    continue
                line = redact(raw.decode(errors="replace"))
                if number - first == limit or (page and len(page) + len(line) > _PAGE_CHARS):
                    return f"{page}[Lines {first} to {number - 1}. Read on with offset={number}.]"
                if len(line) > _PAGE_CHARS:
                    return (
                        f"{line[:_PAGE_CHARS]}\n[Line {number} is cut here; use bash to see the rest of it. "
                        f"Read on with offset={number + 1}.]"
                    )
                page += line
        if first > max(number, 1):
            raise ToolError(f"{path} has {number} lines, so there is nothing at offset {first}.")
        return page

    def write(self, path: str, content: str) -> str:
        with _explained("write", path):
            return self._replace(self._writable(path), content.encode())

    def edit(self, path: str, old: str, new: str) -> str:
        with _explained("edit", path):
            real = self._writable(path)
            with _open(real, path) as file:
                content = file.read(_EDIT_BYTES + 1)
            if len(content) > _EDIT_BYTES:
                raise ToolError(f"{path} is larger than {format_size(_EDIT_BYTES)}. Change it with bash.")
            before = old.encode()
            after = new.encode()
            # A model writes LF line endings, even for a file that has CRLF.
            if b"\r\n" in content and _with_crlf(before) in content:
                before = _with_crlf(before)
                after = _with_crlf(after)
            if not before:
                raise ToolError("old is empty. Give the text to replace, or use write_file.")
            if (count := content.count(before)) == 0:
                raise ToolError(f"The old text is not in {path}. Read the file, and copy the text exactly.")
            if count > 1:
                raise ToolError(f"The old text occurs {count} times in {path}. Add the lines around it.")
            return self._replace(real, content.replace(before, after))

    def move_in(self, source: Path, to: str) -> str:
        """Put a file or folder at `to`, in place of one of the same kind."""
        with _explained("write", to):
            real = self._writable(to)
            with _parent(real, create=True) as (folder, name):
                if stat.S_ISDIR(source.lstat().st_mode) and os.path.isdir(real):
                    os.rename(name, source.with_name("replaced"), src_dir_fd=folder)
                os.rename(source, name, dst_dir_fd=folder)
            return self._relative(real)

    def mtimes_ns(self, paths: Sequence[str]) -> dict[str, int]:
        times = {}
        for path in paths:
            with suppress(OSError, ValueError):
                if within(real := self._resolve(path), self._root):
                    inside = [entry.path for entry in walk_folder(real) if not os.path.isdir(entry)]
                    times[path] = max(os.lstat(file).st_mtime_ns for file in inside or [real])
        return times

    def _resolve(self, path: str) -> str:
        return os.path.realpath(os.path.join(self._root, path))

    def _readable(self, path: str) -> str:
        real = self._resolve(path)
        if within(real, self._root):
            return real
        if any(within(real, target) for target in self._linked.values()):
            view, _ = shared_view(self._sandbox)
            if access(view, real) == "read":
                return real
        raise ToolError(f"{headline(path)} leads outside the workspace. Give a path inside it.")

    def _writable(self, path: str) -> str:
        real = self._resolve(path)
        outside = not within(real, self._root)
        for name, target in self._linked.items():
            if within(real, target if outside else f"{self._root}/{name}"):
                raise ToolError(f"{headline(path)} is under {name}/, which is read-only. Write elsewhere.")
        if real == self._root:
            raise ToolError(f"{path!r} is the workspace itself. Give the path of a file in it.")
        if outside:
            raise ToolError(f"{headline(path)} leads outside the workspace. Give a path inside it.")
        return real

    def _replace(self, real: str, content: bytes) -> str:
        """Write beside the file and rename, so that a full disk leaves the old content whole."""
        draft = f".eventflow-{os.urandom(8).hex()}"
        with _parent(real, create=True) as (folder, name):
            try:
                fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
                with open(fd, "wb") as file:
                    file.write(content)
                    with suppress(FileNotFoundError):
                        mode = os.lstat(name, dir_fd=folder).st_mode
                        _require_file(mode, self._relative(real))
                        os.fchmod(fd, mode & 0o777)
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
        return self._relative(real)

    def _relative(self, real: str) -> str:
        return os.fsencode(os.path.relpath(real, self._root)).decode(errors="backslashreplace")


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    """Turn what the researcher got wrong into a message. A full disk is the run's problem, not theirs."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ToolError(f"Cannot {verb} {headline(path)!r}: {error.strerror}.") from error
    except ValueError as error:
        raise ToolError(f"Cannot {verb} {headline(path)!r}: {error}.") from error


@contextmanager
def _parent(real: str, create: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder that holds a real path, and the path's last name."""
    *folders, name = real.split("/")[1:]
    fd = os.open("/", os.O_PATH)
    try:
        for folder in folders:
            if create and not os.access(folder, os.F_OK, dir_fd=fd):
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=fd)
            above = fd
            fd = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
            os.close(above)
        yield fd, name
    finally:
        os.close(fd)


@contextmanager
def _open(real: str, path: str) -> Iterator[BinaryIO]:
    with _parent(real) as (folder, name):
        _require_file(os.lstat(name, dir_fd=folder).st_mode, path)
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    with open(fd, "rb") as file:
        if b"\0" in os.pread(fd, 8192, 0):
            raise ToolError(
                f"{path} is a binary file of {format_size(os.fstat(fd).st_size)}. Use bash on it."
            )
        yield file


def _with_crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def _require_file(mode: int, path: str) -> None:
    if stat.S_ISDIR(mode):
        raise ToolError(f"{path} is a folder. Name a file in it; `ls` in bash lists them.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{path} is a pipe, socket, device or looping link, not a regular file.")


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """The start of each line, so that a file of one huge line needs no more memory than any other."""
    while line := file.readline(_LINE_BYTES):
        yield line
        while line and not line.endswith(b"\n"):
            line = file.readline(_LINE_BYTES)
