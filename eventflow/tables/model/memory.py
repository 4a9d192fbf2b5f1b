"""Stands in for `tables.memory` in a saved model, which sets no limit and runs on any system."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path


def require_room(path: Path, size_bytes: int) -> None:
    pass


def within_memory(path: Path) -> AbstractContextManager[None]:
    return nullcontext()


def release_memory() -> None:
    pass
