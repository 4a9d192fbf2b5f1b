"""The arguments and options that several commands share."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from eventflow.cli.choosing import choose_run
from eventflow.cli.help import SectionedOption
from eventflow.core.errors import EventflowError
from eventflow.core.units import MAX_REPEATS, MAX_WORKERS, parse_duration_ms, parse_size_bytes

if TYPE_CHECKING:
    from eventflow.runtime.seams import Plugins
    from eventflow.store.history import History

F = TypeVar("F", bound=Callable[..., Any])

run_argument = click.argument("run", metavar="[RUN]", required=False, type=click.Path(path_type=Path))
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
task_option = click.option("--task", "source", metavar="PATH", help="Where the task is now, if it has moved.")
worker_option = click.option("--worker", metavar="W", help="A worker, such as w0.")


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except EventflowError as error:
            self.fail(str(error), param, ctx)
        except ValueError:
            self.fail(f"{value!r} is not of the form {self.name}.", param, ctx)


def whole_number(least: int, most: int = 10**15) -> _Parsed:
    """Unlike click's own ranges, it names a bound only to the user who has passed it."""

    def parse(text: str) -> int:
        try:
            number = int(text)
        except ValueError:
            raise EventflowError(f"{text!r} is not a whole number.") from None
        if number < least:
            raise EventflowError(f"{number} is too small. Give {least} or more.")
        if number > most:
            raise EventflowError(f"{number} is too large. Give at most {most:,}.")
        return number

    return _Parsed("N", parse)


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _dollars(text: str) -> float:
    if (number := _number(text.strip().removeprefix("$"))) <= 0:
        raise EventflowError("give an amount above 0.")
    return number


def _price(text: str) -> tuple[float, ...]:
    prices = tuple(_number(part.strip().removeprefix("$")) for part in text.split(","))
    if len(prices) not in (2, 3) or min(prices) < 0:
        raise ValueError
    return prices


def _pair(text: str) -> tuple[str, str]:
    key, value = (part.strip() for part in text.split("=", 1))
    if not key or not value:
        raise ValueError
    return key, value


def _json_pair(text: str) -> tuple[str, Any]:
    key, value = _pair(text)
    try:
        return key, json.loads(value, parse_constant=_number, parse_float=_number)
    except ValueError:
        if value[0] in '{["':
            raise
        # A bare word is a string, since the shell has removed its quotes.
        return key, {"True": True, "False": False}.get(value, value)


_DURATION = _Parsed("DURATION", parse_duration_ms)
_SIZE = _Parsed("SIZE", parse_size_bytes)
_COUNT = whole_number(1)


def option(flag: str, field: str | None = None, *, help: str, **settings: Any) -> Callable[[F], F]:
    """An option that can also be set as EVENTFLOW_<NAME>. `field` is its name in `Options`, if another."""
    envvar = "EVENTFLOW_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    names = [flag, field] if field else [flag]
    return click.option(*names, cls=SectionedOption, envvar=envvar, help=help, default=None, **settings)


def _group(section: str, *options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Options that --help lists together, under the heading `section`."""

    def apply(command: F) -> F:
        for one in reversed(options):
            command = one(command)
            vars(command)["__click_params__"][-1].section = section
        return command

    return apply


model_options = _group(
    "The model",
    option(
        "--model",
        metavar="NAME",
        help="Claude, or a model at an OpenAI-compatible service.  [default: baseline]",
    ),
    option(
        "--agent",
        type=click.Choice(["claude-code", "codex"]),
        help="Your installed coding agent is the researcher. --model is passed on to it.",
    ),
    option(
        "--base-url", metavar="URL", help="The service.  [default: OPENAI_BASE_URL, or OpenAI or Anthropic]"
    ),
    option(
        "--role-model",
        "role_models",
        type=_Parsed("ROLE=NAME", _pair),
        multiple=True,
        help="Another model for one role.",
    ),
    option("--context", type=_COUNT, metavar="TOKENS", help="The model's context window."),
    option("--price", type=_Parsed("IN,OUT[,CACHED]", _price), help="USD a million tokens."),
    option(
        "--model-option",
        "model_options",
        type=_Parsed("KEY=JSON", _json_pair),
        multiple=True,
        help="A request parameter, such as stream=false.",
    ),
)
stop_options = _group(
    "When to stop",
    option(
        "--time",
        "time_ms",
        type=_DURATION,
        help="Running time over all resumes.  [default: 1h, with no other budget]",
    ),
    option("--max-cost", type=_Parsed("USD", _dollars), help="Start no model call once this is spent."),
    option("--max-total-tokens", type=_COUNT, help="Start no model call once this many are used."),
    option("--max-calls", type=_COUNT, help="End after this many calls to the model."),
    option("--max-stages", type=_COUNT, help="End at this many stages, or accepted results."),
    option("--stop-at-score", type=_Parsed("NUMBER", _number), help="End at a score this good."),
    option(
        "--patience",
        type=_COUNT,
        help="End after this many branches in a row with no new best.  [default: 10]",
    ),
)
repeats_option = option(
    "--repeats",
    type=whole_number(1, MAX_REPEATS),
    help="The most times that one candidate is measured; 1 is off.  [default: 5 with --command]",
)
research_options = _group(
    "How to research",
    option("--workers", type=whole_number(1, MAX_WORKERS), help="Researchers side by side.  [default: 1]"),
    option("--team", metavar="solo|lab|FILE", help="The roles, prompts and thresholds.  [default: solo]"),
    repeats_option,
    option("--no-baseline", is_flag=True, help="Do not score a floor for the model to beat."),
)
compute_options = _group(
    "Hardware and sandbox",
    option("--cpus", type=_COUNT, help="Cores to use.  [default: all]"),
    option("--gpus", metavar="0,1", help="GPUs to use.  [default: the visible ones that are idle]"),
    option("--memory", "memory_bytes", type=_SIZE, help="The most memory for one command."),
    option("--disk", "disk_bytes", type=_SIZE, help="The most that the log and workspaces may take."),
    option(
        "--python",
        metavar="PATH",
        help="The researcher's Python.  [default: the repository's, or eventflow's]",
    ),
    option("--mount", "mounts", type=click.Path(), multiple=True, help="Show this path, read-only."),
    option("--pass-env", metavar="NAME", multiple=True, help="Pass this environment variable to commands."),
    option("--network/--no-network", help="Let commands use the network.  [default: no]"),
    option(
        "--sandbox",
        type=click.Choice(["auto", "bwrap", "landlock", "none"]),
        help="What confines commands.  [default: auto]",
    ),
    option(
        "--ray",
        metavar="ADDRESS",
        help="Run the workers on this Ray cluster; --cpus and --gpus are then each worker's.",
    ),
)
notify_option = option(
    "--notify",
    "hook",
    metavar="CMD",
    help="Run this on a new best, a pause and the end. It gets the status as JSON on standard input.",
)
metric_option = option(
    "--metric",
    metavar="NAME",
    help="A number that --command prints, or runtime.  [default for a table: chosen from the target]",
)
repository_options = _group(
    "For a repository",
    option("--command", metavar="CMD", help="One experiment in a repository. {seed} stands for its seed."),
    option("--minimize", is_flag=True, help="A lower --metric is better."),
    option("--maximize", is_flag=True, help="A higher --metric is better."),
    option(
        "--edit", metavar="PATTERN", multiple=True, help="What may change, as in .gitignore.  [default: all]"
    ),
    option("--protect", metavar="PATTERN", multiple=True, help="What may not change."),
    option("--check", metavar="CMD", help="Must exit with 0 after --command, or the result is invalid."),
    option("--score", metavar="CMD", help="Prints the metric, from the files that --command wrote."),
    option("--private", metavar="PATH", multiple=True, help="What only --score can read."),
    option("--brief", metavar="FILE", help="What the researcher is told.  [default: program.md, if any]"),
)
table_options = _group(
    "For a table",
    option("--target", metavar="COLUMN", multiple=True, help="The column of a table to predict."),
    option("--id", metavar="COLUMN", help="The column that names each row."),
    option("--drop", metavar="COLUMN", multiple=True, help="A column not to learn from."),
    option("--group", metavar="COLUMN", help="Rows that share this value stay on one side of a split."),
    option("--time-column", metavar="COLUMN", help="Validate on the latest rows by this column."),
    option(
        "--horizon", type=_COUNT, help="Forecast so many periods of --time-column; --group names the series."
    ),
    option("--positive", metavar="CLASS", help="The class that a two-class metric scores."),
    option("--missing", metavar="VALUE", multiple=True, help='A code that means "missing", such as -200.'),
)


def chosen(values: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as fields of `Options`."""
    from eventflow.core.values import RepositoryOptions, TableOptions

    given = {name: value for name, value in values.items() if value is not None and value != ()}
    if "no_baseline" in given:
        given["baseline"] = not given.pop("no_baseline")
    directions = [name for name in ("minimize", "maximize") if given.pop(name, False)]
    if len(directions) > 1:
        raise EventflowError("Give one of --minimize and --maximize.")
    if directions:
        given["direction"] = directions[0]
    if fields := [name for name in RepositoryOptions.__struct_fields__ if name in given]:
        given["repository"] = RepositoryOptions(**{name: given.pop(name) for name in fields})
    if table := {name: given.pop(name) for name in TableOptions.__struct_fields__ if name in given}:
        given["table"] = TableOptions(**table)
    for name in ("role_models", "model_options"):
        if name in given:
            given[name] = dict(given[name])
    return given


def plugins() -> "Plugins":
    """Imported only by the commands that need them, so that the others start at once."""
    from eventflow.plugins import PLUGINS

    return PLUGINS


def open_history(run: Path | None) -> "History":
    """The run that RUN names, or else the last started, for reading."""
    from eventflow.store.history import History

    return History.open(choose_run(run))
