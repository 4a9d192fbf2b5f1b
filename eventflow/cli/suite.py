"""`eventflow suite`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from eventflow.cli import parameters as p
from eventflow.core.units import format_duration, format_score

# These say where the runs go. All other options shape the results, and must stay as they were.
_PLACES = (
    "base_url",
    "price",
    "memory_bytes",
    "disk_bytes",
    "python",
    "mounts",
    "pass_env",
    "sandbox",
    "ray",
)


class _Suite(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The runs are given their options as they were typed."""
        ctx.meta["typed"] = self.make_parser(ctx).parse_args(list(args))[0]
        return super().parse_args(ctx, args)


@click.command(cls=_Suite)
@click.argument("sources", metavar="TASK...", nargs=-1, required=True)
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The suite's folder."
)
@p.option("--seeds", type=click.IntRange(1, 1000), help="Runs of each task.  [default: 1]")
@p.option("--seed", type=click.IntRange(0, 2**31 - 1001), help="The first seed.  [default: 0]")
@p.option("--cpus-per-run", type=click.IntRange(1), help="[default: an even part of --cpus]")
@p.option("--gpus-per-run", type=click.IntRange(0), help="[default: 1, if there are GPUs]")
@p.option(
    "--leaderboards",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="MLE-bench's folder mlebench/competitions, for the medals.",
)
@click.option("-m", "--message", "guidance", metavar="TEXT", multiple=True, help="Guidance for every run.")
@p.model_options
@p.stop_options
@p.research_options
@p.compute_options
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

    options = setup.with_absolute_paths(Options(**p.chosen(values | {"guidance": None})))
    model_clients(options, load_team(options.team), "")  # What every run would refuse is a wrong call.
    out, each = out.absolute(), (cpus_per_run, gpus_per_run)
    entries = suites.plan(sources, range(seed or 0, (seed or 0) + (seeds or 1)), out)
    if values["ray"]:
        shares = suites.cluster_shares(values["ray"], cpus, gpus, each, len(entries), values["workers"] or 1)
    else:
        shares = suites.local_shares(cpus, gpus, each, len(entries))
    rows = {entry: results.pending_row(entry) for entry in entries}

    def notify(entry: suites.Entry, text: str) -> None:
        over = sum(row.state != "pending" for row in rows.values())
        _say(f"[{over}/{len(rows)}] {entry.task}, seed {entry.seed}: {text}", err=True)

    def settled(entry: suites.Entry) -> None:
        first = next(one for one in entries if one.task == entry.task)
        row = rows[entry] = results.read_row(entry, first, leaderboards)
        results.write_results(out, rows)
        score = row.score is not None and f"{row.metric} {format_score(row.score)} on {row.scored_on}"
        medal = row.medal in results.MEDALS and row.medal
        notify(entry, ", ".join(part for part in (row.state, score, medal, row.problem) if part))

    flags, first_flags, settings = _for_the_runs(values)
    runner = suites.Suite(shares, flags, first_flags, notify, settled)
    with suites.claim(out, settings):
        _say(f"{len(entries)} runs, {len(shares)} at a time, with {' '.join(shares[0].flags)}", err=True)
        runner.run(entries)
        results.write_results(out, rows)
    summary = results.summarize(rows)
    p.print_json(summary) if as_json else _say(_in_words(summary, out))
    if runner.signalled or summary["runs"].keys() - {"ended", "failed"}:
        _say("The same command goes on with the runs that have not ended.", err=True)
        sys.exit(130 if runner.signalled == signal.SIGINT else 3)
    sys.exit(int("failed" in summary["runs"]))


def _for_the_runs(values: dict[str, Any]) -> tuple[list[str], list[str], dict[str, Any]]:
    """The flags for every run and resume, those for a new run alone, and the settings that must stay."""
    from eventflow.compute.secrets import without_secrets
    from eventflow.core.values import TableOptions

    ctx, flags, first_flags, settings = click.get_current_context(), list[str](), list[str](), {}
    for option in ctx.command.params:
        name, flag = option.name or "", option.opts[-1]
        if (value := values.get(name)) is None or value == ():
            continue
        if name not in _PLACES:
            settings[flag] = without_secrets(dict(value) if name == "model_options" else value, named=True)
        # A value that came from the environment reaches the runs in the same way.
        if ctx.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            typed = ctx.meta["typed"][name]
            words = [f"{flag}={text}" for text in (typed if option.multiple else [typed])]
            only_first = name in ("guidance", *TableOptions.__struct_fields__)
            (first_flags if only_first else flags).extend([flag] if typed is True else words)
    # A run that began on a cluster would otherwise go back to it.
    return flags + ["--ray="] * (not values["ray"]), first_flags, settings


def _say(text: str, *, err: bool = False) -> None:
    from eventflow.ui.text import printable

    with suppress(OSError):  # The terminal may have gone; the suite goes on.
        click.echo(printable(text), err=err)


def _in_words(summary: dict[str, Any], out: Path) -> str:
    from eventflow.ui.text import count, format_cost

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
