"""What is measured in a repository, and what may change, as options or a task.toml give it."""

import json
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import asdict, replace

from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.core.units import MAX_REPEATS, parse_duration_ms
from eventflow.core.values import Basis, Direction
from eventflow.tasks.package import Section, Text, check_direction, check_keys, read_toml

RUNTIME = "runtime"
DEFAULT_BRIEF = "program.md"
_OWN_KEYS = {"command", "edit", "protect", "check", "score"}  # A package has none of these.
_EXAMPLE = '--command "python train.py" --metric val_loss --minimize'


class Settings(Section, frozen=True, kw_only=True):
    """The keys of a task.toml that has a `command`. Most are options of `run` too."""

    name: Text | None = None
    start: Text = "start"
    command: Text | None = None
    metric: Text | None = None
    direction: Direction | None = None
    edit: tuple[Text, ...] = ()
    protect: tuple[Text, ...] = ()
    check: Text | None = None
    score: Text | None = None
    private: tuple[Text, ...] = ()
    brief: Text | None = None
    timeout: str | None = None
    repeats: Annotated[int, msgspec.Meta(ge=1, le=MAX_REPEATS)] = 5

    @property
    def basis(self) -> Basis:
        if self.metric == RUNTIME:
            return "timed"
        return "evaluator" if self.score else "self-reported"


def has_command(folder: Path) -> bool:
    """Whether a folder's task.toml is of this kind. Whatever is wrong with it is reported later."""
    with suppress(EventflowError):
        return not _OWN_KEYS.isdisjoint(read_toml(folder / "task.toml"))
    return False


def read_settings(folder: Path) -> Settings:
    path = folder / "task.toml"
    table = read_toml(path)
    try:
        check_keys(table, Settings, "")
        if "direction" in table:
            check_direction(table)
        settings = msgspec.convert(table, Settings)
        if settings.timeout:
            parse_duration_ms(settings.timeout)
    except (EventflowError, msgspec.ValidationError) as error:
        raise EventflowError(f"{path}: {str(error).replace('$.', '')}") from None
    brief = folder / (settings.brief or "task.md")
    return replace(
        settings,
        name=settings.name or folder.name,
        start=str(folder / os.path.expanduser(settings.start)),
        brief=str(brief) if settings.brief or brief.exists() else None,
    )


def as_toml(settings: Settings) -> str:
    given = {key: value for key, value in asdict(settings).items() if value}
    return "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in given.items())


def with_options(settings: Settings, options: Options) -> Settings:
    """An option wins over a file. What is missing or at odds is refused."""
    given = asdict(options.repository) | {"metric": options.table.metric}  # Tables share that option.
    settings = replace(settings, **{key: value for key, value in given.items() if value})
    if not (settings.command or "").strip():
        raise EventflowError(f"Say how to run one experiment, as in {_EXAMPLE}.")
    metric = (settings.metric or "").strip()
    if not metric:
        raise EventflowError(
            "Say what to improve: --metric NAME for a number that the command prints as `NAME: 1.2`, "
            f"or --metric {RUNTIME} for its speed."
        )
    if metric == RUNTIME and (settings.direction == "maximize" or settings.score):
        raise EventflowError(
            f"eventflow times --metric {RUNTIME} itself, and minimizes it. Leave out --maximize and --score."
        )
    if metric != RUNTIME and settings.direction is None:
        raise EventflowError(f"Say which way {metric} is better: --minimize or --maximize.")
    if settings.private and not settings.score:
        raise EventflowError("Only a --score step can read --private files. Give that command too.")
    folder = Path(settings.start)
    return replace(
        settings,
        metric=metric,
        direction=settings.direction or "minimize",
        edit=tuple(_anchored(pattern, folder) for pattern in settings.edit),
        protect=tuple(_anchored(pattern, folder) for pattern in settings.protect),
    )


def _anchored(pattern: str, folder: Path) -> str:
    """People type a path as their shell completes it, which a .gitignore pattern would not match."""
    return re.sub(rf"^(\./+|{re.escape(str(folder))}/)", "/", pattern.strip())


def words_of(*commands: str | None) -> list[str]:
    """The words of shell commands, which may name files and programs."""
    words = []
    for command in filter(None, commands):
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):  # The shell will say what is wrong with its quotes.
            for word in lexer:
                words.append(word.removeprefix("./"))
    return words
