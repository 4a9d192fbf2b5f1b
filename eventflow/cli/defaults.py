"""`eventflow.toml`: defaults for the options of `run`.

The file may have come with a cloned repository, so it can set only the options that are listed as harmless.
"""

import difflib
import os
import shlex
import tomllib
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from eventflow.cli.help import SectionedCommand
from eventflow.cli.output import print_notice
from eventflow.core.errors import EventflowError

FILE = Path("eventflow.toml")
ALLOWED = (
    *("seed", "message", "model", "role_model", "context", "price"),
    *("time", "max_cost", "max_total_tokens", "max_calls", "max_stages", "stop_at_score", "patience"),
    *("workers", "team", "repeats", "no_baseline", "cpus", "gpus", "memory", "disk"),
    *("metric", "minimize", "maximize", "edit", "protect"),
    *("target", "id", "drop", "group", "time_column", "horizon", "positive", "missing"),
)
# These only explain a refusal. An option that is in neither table is refused too.
REFUSED = {
    "run a command": ("command", "check", "score", "notify", "python", "agent"),
    "send your key or your data elsewhere": ("base_url", "model_option", "ray"),
    "loosen the sandbox": ("sandbox", "network", "mount", "pass_env"),
    "read or write your other files": ("brief", "private", "from", "out"),
    "change what a script gets back": ("detach", "json"),
}
_COMMA_SEPARATED = ("price", "gpus")
_MAX_BYTES = 1 << 16


class CommandWithDefaults(SectionedCommand):
    """Takes from the file those of its options that neither a flag nor a variable has set."""

    def invoke(self, ctx: click.Context) -> Any:
        options = options_by_key(self)
        written = _read(ctx)
        given = {
            key: ctx.params[str(option.name)]
            for key, option in options.items()
            if ctx.get_parameter_source(str(option.name)) is not ParameterSource.DEFAULT
        }
        taken = []
        for key, texts in _still_needed(written, given).items():
            if option := options.get(key):
                ctx.params[str(option.name)] = _converted(ctx, option, texts)
                taken += _as_typed(option, texts)
        if taken:
            print_notice(f"From {FILE}: {shlex.join(taken)}")
        return super().invoke(ctx)


def options_by_key(command: click.Command) -> dict[str, click.Option]:
    options = (one for one in command.params if isinstance(one, click.Option))
    return {_key(option.opts[-1]): option for option in options}


def _key(name: str) -> str:
    return name.lower().removeprefix("--").replace("-", "_")


def _still_needed(written: dict[str, list[str]], given: dict[str, Any]) -> dict[str, list[str]]:
    """The file's options, less those that the user has set, or has outdated by setting another."""
    outdated = set(given)
    if given.get("minimize") or given.get("maximize"):
        outdated |= {"minimize", "maximize"}
    if "model" in given and written.get("model") not in (None, [given["model"]]):
        outdated |= {"price", "context"}  # They describe the file's model.
    return {key: texts for key, texts in written.items() if key not in outdated}


def _read(ctx: click.Context) -> dict[str, list[str]]:
    """Each option in the file, with its values as they would be typed. All of it is checked, used or not."""
    if not os.path.lexists(FILE):
        return {}
    commands = ctx.find_root().command
    assert isinstance(commands, click.Group)
    options = options_by_key(commands.commands["run"])
    try:
        return {key: _checked(ctx, options, key, value) for key, value in _run_table().items()}
    except EventflowError as error:
        raise EventflowError(f"{FILE}: {error}") from None


def _run_table() -> dict[str, Any]:
    try:
        if not FILE.is_file() or FILE.stat().st_size > _MAX_BYTES:
            raise EventflowError(f"it is not a text file of at most {_MAX_BYTES >> 10} KiB. Replace it.")
        tables = tomllib.loads(FILE.read_text(encoding="utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise EventflowError(f'it is not valid TOML: {error}. Write each line as key = "value".') from None
    except UnicodeError:
        raise EventflowError("it is not UTF-8 text. Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise EventflowError("a value is too long, or nested too deeply. Take it out.") from None
    except OSError as error:
        raise EventflowError(f"it cannot be read: {error.strerror}. Check its permissions.") from None
    for name, table in tables.items():
        if name != "run" or not isinstance(table, dict):
            raise EventflowError(f"`{name}` is out of place. All options go below a line that says [run].")
    return dict(tables.get("run", {}))


def _checked(ctx: click.Context, options: dict[str, click.Option], key: str, value: Any) -> list[str]:
    from eventflow.researchers.model.team import BUILTIN_TEAMS

    if key not in ALLOWED or key not in options:
        raise _refusal(options, key)
    option = options[key]
    try:
        texts = _texts(key, option, value)
        _converted(ctx, option, texts)
    except click.BadParameter as error:
        raise EventflowError(f"`{key}`: {error.message}") from None
    if key == "team" and value not in BUILTIN_TEAMS:
        raise EventflowError(
            f"`team` can only be {' or '.join(BUILTIN_TEAMS)} here, as a team's templates can run code. "
            "Give --team FILE, or set EVENTFLOW_TEAM."
        )
    return texts


def _refusal(options: dict[str, click.Option], key: str) -> EventflowError:
    meant = _key(key)
    if meant in options and meant not in ALLOWED:
        harm = next((harm for harm, keys in REFUSED.items() if meant in keys), "set it")
        option = options[meant]
        variable = f", or set {option.envvar}" if option.envvar else ""
        return EventflowError(
            f"`{key}` is not allowed, as a file that came with a repository must not {harm}. "
            f"Take it out, and give {option.opts[-1]}{variable}."
        )
    known = [one for one in options if one in ALLOWED]
    close = difflib.get_close_matches(meant, known, n=1)
    remedy = f"Did you mean `{close[0]}`?" if close else f"The keys are {', '.join(known)}."
    return EventflowError(f"unknown key `{key}` under [run]. {remedy}")


def _texts(key: str, option: click.Option, value: Any) -> list[str]:
    if option.is_flag:
        if not isinstance(value, bool):
            raise click.BadParameter("write true or false, without quotes.")
        return [str(value)]
    if key == "role_model" and isinstance(value, dict):
        return [f"{role}={_text(model)}" for role, model in value.items()]
    if isinstance(value, list) and option.multiple:
        return [_text(one) for one in value]
    if isinstance(value, list) and key in _COMMA_SEPARATED:
        return [",".join(map(_text, value))]
    return [_text(value)]


def _text(value: Any) -> str:
    if isinstance(value, bool | list | dict) or "\0" in str(value):
        raise click.BadParameter("write one number, or one text in quotes.")
    return str(value)


def _converted(ctx: click.Context, option: click.Option, texts: list[str]) -> Any:
    return option.type_cast_value(ctx, texts if option.multiple else texts[0])


def _as_typed(option: click.Option, texts: list[str]) -> list[str]:
    flag = option.opts[-1]
    if option.is_flag:
        return [flag] if texts == ["True"] else []
    return [word for text in texts for word in (flag, text)]
