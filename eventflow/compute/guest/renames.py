"""The `sitecustomize` of commands under Landlock ABI 1, which refuses every rename between folders.

Triton and other libraries publish a file with such a rename. Here it is copied into the destination's
folder and renamed there, so that readers still see all of it or nothing.
"""

from __future__ import annotations

import errno
import importlib.machinery
import importlib.util
import os
import sys

_rename = os.rename


def rename(src: str, dst: str, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
    try:
        _rename(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
    except OSError as error:
        if error.errno != errno.EXDEV or src_dir_fd is not None or dst_dir_fd is not None:
            raise
        _move_by_copy(os.fsdecode(src), os.fsdecode(dst))


def _move_by_copy(src: str, dst: str) -> None:
    import shutil

    draft = os.path.join(os.path.dirname(os.path.normpath(dst)), f".moving-{os.urandom(8).hex()}")
    is_folder = os.path.isdir(src) and not os.path.islink(src)
    remove = shutil.rmtree if is_folder else os.unlink
    try:
        if is_folder:
            shutil.copytree(src, draft, symlinks=True)
        else:
            shutil.copy2(src, draft, follow_symlinks=False)
        _rename(draft, dst)
    finally:
        if os.path.lexists(draft):
            remove(draft)
    remove(src)


def _run_shadowed_sitecustomize() -> None:
    others = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    vars(os).update(rename=rename, replace=rename)
    _run_shadowed_sitecustomize()
