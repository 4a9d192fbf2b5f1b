"""Tasks that were written for autoresearch or OpenEvolve, read as they are."""

import math
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from eventflow.core.errors import EventflowError
from eventflow.repository.settings import DEFAULT_BRIEF, Settings

_RUNNER = Path(__file__).with_name("openevolve_runner.py")
_RUNNER_LINK = "run_evaluator.py"
_AUTORESEARCH_CACHES = (".cache/autoresearch", ".cache/huggingface")


@dataclass(frozen=True, kw_only=True)
class Defaults:
    settings: Settings
    brief: str | None = None
    links: tuple[tuple[str, str], ...] = ()
    mounts: tuple[str, ...] = ()


def defaults_for(folder: Path) -> Defaults | None:
    """None if the folder is no task of either tool."""
    return _openevolve(folder) or _autoresearch(folder)


def _autoresearch(folder: Path) -> Defaults | None:
    if not all((folder / name).is_file() for name in (DEFAULT_BRIEF, "train.py", "prepare.py")):
        return None
    if b"val_bpb" not in (folder / DEFAULT_BRIEF).read_bytes():
        return None
    settings = Settings(
        start=str(folder),
        command="python train.py",
        metric="val_bpb",
        direction="minimize",
        edit=("/train.py",),
    )
    caches = (Path.home() / name for name in _AUTORESEARCH_CACHES)
    return Defaults(settings=settings, mounts=tuple(str(path) for path in caches if path.exists()))


def _openevolve(folder: Path) -> Defaults | None:
    programs = sorted(path.name for path in folder.glob("initial_program.*") if path.is_file())
    programs = [name for name in programs if name.count(".") == 1 and not name.endswith("~")]
    if not programs or not (folder / "evaluator.py").is_file():
        return None
    if len(programs) > 1:
        raise EventflowError(f"{folder} has {' and '.join(programs)}. Rename all but the one to improve.")
    config = _config(min(folder.glob("config*.yaml"), default=folder / "config.yaml"))
    timeout = _setting(config, "evaluator", "timeout")
    brief = _setting(config, "prompt", "system_message")
    settings = Settings(
        start=str(folder),
        command=shlex.join(["python", _RUNNER_LINK, programs[0]]),
        metric="combined_score",
        direction="maximize",
        edit=(f"/{programs[0]}",),
        timeout=f"{math.ceil(timeout)}s" if type(timeout) in (int, float) and 0 < timeout < 1e9 else None,
    )
    rule = (
        "evaluator.py scores the program. If it has EVOLVE-BLOCK markers, change only what lies between them."
    )
    text = f"{brief}\n\n{rule}" if isinstance(brief, str) else rule
    return Defaults(settings=settings, brief=text, links=((_RUNNER_LINK, str(_RUNNER)),))


def _config(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes()) if path.exists() else None
    except (OSError, yaml.YAMLError) as error:
        raise EventflowError(f"Cannot read {path} as YAML: {error}. Correct it, or remove it.") from None


def _setting(config: Any, section: str, key: str) -> Any:
    inner = config.get(section) if isinstance(config, dict) else None
    return inner.get(key) if isinstance(inner, dict) else None
