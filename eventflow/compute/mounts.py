"""What the user's mounts hold, and how libraries find it although commands have a home of their own."""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from eventflow.compute.walk import folder_below

HF_HOME = Path(".cache/huggingface")  # Relative to a home folder, like the next two.
_HUB = HF_HOME / "hub"
_TORCH = Path(".cache/torch")
_HUB_PREFIXES = ("models--", "datasets--")
_WEIGHTS = (".safetensors", ".bin", ".onnx", ".h5", ".msgpack", ".pt", ".pth", ".gguf")
_MAX_ENTRIES = 500  # A mount may be a data set with millions of files.


def pretrained_models(mounts: Sequence[str]) -> tuple[str, ...]:
    """What to give `from_pretrained`: a name for a model in a Hugging Face cache, and otherwise a path."""
    names = []
    for repository in _repositories(mounts):
        kind, _, name = repository.name.partition("--")
        if kind == "models" and any(map(_has_weights, _entries(repository / "snapshots"))):
            names.append(name.replace("--", "/"))
    for mount in map(Path, mounts):
        children = _entries(mount)
        grandchildren = itertools.islice(_entries_of_all(children), _MAX_ENTRIES)
        for folder in (mount, *children, *grandchildren):
            is_model = os.path.exists(folder / "config.json") and _has_weights(folder)
            if is_model and folder.parent.name != "snapshots" and _is_mounted(folder, mounts):
                names.append(str(folder))
    return tuple(sorted({name for name in names if name.isprintable()}))


def token_files(mounts: Sequence[str]) -> Iterator[str]:
    """Where Hugging Face may keep the user's login, which lies beside its cache."""
    homes = [Path.home() / HF_HOME, Path.home() / ".huggingface"]
    if named := os.environ.get("HF_HOME"):
        homes.append(Path(os.path.expanduser(named)))
    for mount in map(Path, filter(os.path.isdir, mounts)):
        for folder in (mount, mount / "huggingface", mount / HF_HOME):
            if folder.name == "huggingface" or os.path.isdir(folder / "hub"):
                homes.append(folder)
    for home in homes:
        yield str(home / "token")
        yield str(home / "stored_tokens")
    if named := os.environ.get("HF_TOKEN_PATH"):
        yield os.path.expanduser(named)
        yield os.path.join(os.path.dirname(os.path.expanduser(named)), "stored_tokens")


def link_into_home(home: Path, mounts: tuple[str, ...]) -> None:
    """Make mounts appear in a worker's home. What a command has put in their place stays."""
    for place, target in _home_links(mounts, Path.home()).items():
        # This runs outside the sandbox, so it must not follow a link that a command left on the way.
        with suppress(OSError), folder_below(home, place.parent) as folder:
            os.symlink(target, place.name, dir_fd=folder)


@functools.lru_cache(maxsize=32)
def _home_links(mounts: tuple[str, ...], user_home: Path) -> dict[Path, Path]:
    """Hugging Face writes locks and downloads into its cache, so each model is linked, and not the whole."""
    links = {_HUB / repository.name: repository for repository in _repositories(mounts)}
    for path in (*map(Path, mounts), user_home / _TORCH):
        if path.is_relative_to(user_home) and os.path.exists(path) and _is_mounted(path, mounts):
            place = path.relative_to(user_home)
            if not _HUB.is_relative_to(place):
                links[place] = path
    return links


def _repositories(mounts: Sequence[str]) -> Iterator[Path]:
    for mount in map(Path, mounts):
        hubs = (mount, mount / "hub", mount / "huggingface/hub", mount / _HUB)
        for folder in (mount, *_entries_of_all(hubs)):
            if folder.name.startswith(_HUB_PREFIXES) and _is_mounted(folder, mounts):
                yield folder


def _is_mounted(path: Path, mounts: Sequence[str]) -> bool:
    """A link may lead out of the mounts, to where commands cannot follow."""
    return any(Path(os.path.realpath(path)).is_relative_to(os.path.realpath(mount)) for mount in mounts)


def _has_weights(folder: Path) -> bool:
    """A pipeline keeps its weights one level down."""
    files = _entries(folder)
    nested = _entries_of_all(files)
    return any(file.suffix in _WEIGHTS and os.path.exists(file) for file in itertools.chain(files, nested))


def _entries_of_all(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from _entries(folder)


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry.path) for entry in itertools.islice(entries, _MAX_ENTRIES)]
    return []
