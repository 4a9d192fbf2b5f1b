"""`eventflow suite`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from eventflow.cli import parameters as p
from eventflow.cli.defaults import CommandWithDefaults
from eventflow.cli.output import print_notice, print_result
from eventflow.core.units import format_duration, format_score

# These say where the runs and their news go. All other options shape the results, and must stay as they were.
_PLACEMENT_OPTIONS = (
    "base_url",
    "price",
    "memory_bytes",
    "disk_bytes",
    "python",
    "mounts",
    "pass_env",
    "sandbox",
    "ray",
    "hook",
)


class _Suite(CommandWithDefaults):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The runs are given their options as they were typed."""
        ctx.meta["typed"] = self.make_parser(ctx).parse_args(list(args))[0]
        return super().parse_args(ctx, args)


@click.command(cls=_Suite)
@click.argument("sources", metavar="TASK...", nargs=-1, required=True)
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The suite's folder."
)
@p.option("--seeds", type=p.whole_number(1, 1000), help="Runs of each task.  [default: 1]")
@p.option("--seed", type=p.whole_number(0, 2**31 - 1001), help="The first seed.  [default: 0]")
@p.option("--cpus-per-run", type=p.whole_number(1), help="[default: an even part of --cpus]")
@p.option("--gpus-per-run", type=p.whole_number(0), help="[default: 1, if there are GPUs]")
@p.option(
    "--leaderboards",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="MLE-bench's folder mlebench/competitions, for the medals.",
)
@click.option("-m", "--message", "guidance", metavar="TEXT", multiple=True, help="Guidance for every run.")
@p.notify_option
@p.model_options
@p.stop_options
@p.research_options
@p.compute_options
@p.metric_option
@p.table_options
@p.json_option
def suite(
    sources: tuple[str, ...],
    out: Path,
    seeds: int | None,
    seed: int | None,
    cpus: int | None,
    gpus: str | None,
    cpus_per_run: int | None,
    gpus_per_run: int | None,
    leaderboards: Path | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Run many tasks and seeds side by side.

    Options of `run` apply to each run, except that --cpus and --gpus are the pool that the runs share. The
    same command again goes on where it stopped. DIR gets results.csv, summary.json and the files for
    `mlebench grade`.

    \b
    Example: eventflow suite concrete --seeds 3 --time 5m --out suites/first
    """
    from eventflow.benchmarks import results
    from eventflow.benchmarks import suite as suites
    from eventflow.core.options import Options
    from eventflow.researchers.model.clients import model_clients
    from eventflow.researchers.model.team import load_team
    from eventflow.runtime import setup

    options = setup.with_absolute_paths(Options(**p.chosen(values | {"guidance": None, "hook": None})))
    model_clients(options, load_team(options.team), "")  # Fail now if every run would fail.
    out = out.absolute()
    per_run = (cpus_per_run, gpus_per_run)
    first_seed = seed or 0
    entries = suites.plan(sources, range(first_seed, first_seed + (seeds or 1)), out)
    if values["ray"]:
        shares = suites.cluster_shares(
            values["ray"], cpus, gpus, per_run, len(entries), values["workers"] or 1
        )
    else:
        shares = suites.local_shares(cpus, gpus, per_run, len(entries))
    rows = {entry: results.pending_row(entry) for entry in entries}

    def notify(entry: suites.SuiteRun, text: str) -> None:
        done = sum(row.state != "pending" for row in rows.values())
        _progress(f"[{done}/{len(rows)}] {entry.task}, seed {entry.seed}: {text}")

    def settled(entry: suites.SuiteRun) -> None:
        first = next(one for one in entries if one.task == entry.task)
        row = results.read_row(entry, first, leaderboards)
        rows[entry] = row
        results.write_results(out, rows)
        parts: list[str] = [row.state]
        if row.score is not None:
            parts.append(f"{row.metric} {format_score(row.score)} on {row.scored_on}")
        if row.medal and row.medal in results.MEDALS:
            parts.append(row.medal)
        if row.problem:
            parts.append(row.problem)
        notify(entry, ", ".join(parts))

    flags, first_flags, settings = _run_flags(values)
    runner = suites.Suite(shares, flags, first_flags, notify, settled)
    with suites.claim(out, settings):
        _progress(f"{len(entries)} runs, {len(shares)} at a time, with {' '.join(shares[0].flags)}")
        runner.run(entries)
        results.write_results(out, rows)
    summary = results.summarize(rows)
    with suppress(OSError):  # The exit status must not depend on the terminal.
        print_result(_summary_text(summary, out), summary, as_json=as_json)
    if runner.signalled or summary["runs"].keys() - {"ended", "failed"}:
        _progress("The same command goes on with the runs that have not ended.")
        sys.exit(130 if runner.signalled == signal.SIGINT else 3)
    sys.exit(1 if "failed" in summary["runs"] else 0)


def _run_flags(values: dict[str, Any]) -> tuple[list[str], list[str], dict[str, Any]]:
    """The flags for every run and resume, those for a new run alone, and the settings that must stay."""
    from eventflow.compute.secrets import without_secrets
    from eventflow.core.values import TableOptions

    ctx = click.get_current_context()
    flags: list[str] = []
    first_flags: list[str] = []
    settings = {}
    for option in ctx.command.params:
        name = option.name or ""
        flag = option.opts[-1]
        if (value := values.get(name)) is None or value == ():
            continue
        if name not in _PLACEMENT_OPTIONS:
            settings[flag] = without_secrets(dict(value) if name == "model_options" else value, named=True)
        # A value that came from the environment or eventflow.toml reaches the runs in the same way.
        if ctx.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            typed = ctx.meta["typed"][name]
            if typed is True:
                words = [flag]
            elif option.multiple:
                words = [f"{flag}={text}" for text in typed]
            else:
                words = [f"{flag}={typed}"]
            if name in ("guidance", *TableOptions.__struct_fields__):
                first_flags += words
            else:
                flags += words
    if not values["ray"]:
        flags.append("--ray=")  # A run that began on a cluster would otherwise go back to it.
    return flags, first_flags, settings


def _progress(text: str) -> None:
    with suppress(OSError):  # The terminal may have gone; the suite goes on.
        print_notice(text)


def _summary_text(summary: dict[str, Any], out: Path) -> str:
    from eventflow.ui.phrases import count, format_cost

    def spread(figure: dict[str, Any], form: str) -> str:
        if figure["mean"] is None:
            return "no score"
        error = "" if figure["std_error"] is None else f" ± {figure['std_error']:{form}}"
        return f"{figure['mean']:{form}}{error} ({count(figure['seeds'], 'seed')})"

    width = max(map(len, summary["tasks"]))
    lines = [f"{task:{width}}  {spread(figure, '.5g')}" for task, figure in summary["tasks"].items()]
    if summary["any_medal"]:
        medals = ", ".join(f"{number} {medal}" for medal, number in summary["medals"].items())
        lines.append(f"Any medal: {spread(summary['any_medal'], '.1%')}; {medals}")
    if unknown := summary["medal_unknown"]:
        lines.append(
            f"No medal is known for {count(unknown, 'run')}. Use --leaderboards or `mlebench grade`."
        )
    runs = ", ".join(f"{number} {state}" for state, number in summary["runs"].items())
    spent = f"{format_duration(summary['seconds'] * 1000)} in all, cost {format_cost(summary['cost'])}"
    return "\n".join([*lines, f"Runs: {runs}; {spent}", f"Results: {out / 'results.csv'}"])


COMMANDS: list[click.Command] = [suite]
