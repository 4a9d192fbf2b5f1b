"""`eventflow run` and `eventflow resume`."""

import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from eventflow.cli import parameters as p
from eventflow.cli.choosing import choose_run
from eventflow.cli.defaults import CommandWithDefaults
from eventflow.cli.help import SectionedCommand
from eventflow.cli.output import drop_unwritable_output, print_json, print_result

if TYPE_CHECKING:
    from eventflow.core.events import Event
    from eventflow.core.state import RunState
    from eventflow.runtime.controller import Listener
    from eventflow.runtime.runs import Notify

_guidance = click.option(
    "-m", "--message", "guidance", metavar="TEXT", multiple=True, help="Guidance for the researchers."
)
_detach = p.option("--detach", is_flag=True, help="Go on in the background once the run has started.")


@click.command(cls=CommandWithDefaults)
@click.argument("source", metavar="TASK")
@p.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="[default: a new folder under ./runs]"
)
@p.option(
    "--seed",
    type=p.whole_number(0, 2**31 - 1),
    help="For a table's split, the baseline and the seeds of measurements.",
)
@p.option(
    "--from",
    "from_run",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="Start from that run's best workspace, with its lessons.",
)
@_detach
@p.notify_option
@_guidance
@p.model_options
@p.stop_options
@p.research_options
@p.compute_options
@p.repository_options
@p.metric_option
@p.table_options
@p.json_option
def run(
    source: str,
    out: Path | None,
    from_run: Path | None,
    detach: bool | None,
    hook: str | None,
    guidance: tuple[str, ...],
    as_json: bool,
    **values: Any,
) -> None:
    """Start a run.

    TASK is a repository (with --command), a built-in name, a task package, a table file or a folder of them
    (with --target), an autoresearch or OpenEvolve folder, or a prepared MLE-bench competition. Each
    option can also be set as EVENTFLOW_<NAME>, and most under [run] in ./eventflow.toml.

    \b
    Example: eventflow run . --command "python train.py" --metric val_loss --minimize --model NAME
    Example: eventflow run concrete --time 10m
    """
    began_s = time.monotonic()  # Imports and checks are running time too.
    from eventflow.core.options import Options
    from eventflow.runtime import runs

    options = Options(**p.chosen(values))

    def start(listener: "Listener", notify: "Notify") -> "RunState":
        return runs.start(
            p.plugins(),
            source,
            path,
            options,
            guidance=guidance,
            from_run=from_run,
            listener=listener,
            notify=notify,
            began_s=began_s,
        )

    with nullcontext(out) if out else runs.new_run_folder(source) as path:
        drive(path, start, detach=bool(detach), as_json=as_json, hook=hook)


@click.command(cls=SectionedCommand)
@p.run_argument
@p.task_option
@_detach
@p.notify_option
@_guidance
@p.model_options
@p.stop_options
@p.research_options
@p.compute_options
@p.json_option
def resume(
    run: Path | None,
    source: str | None,
    detach: bool | None,
    hook: str | None,
    guidance: tuple[str, ...],
    as_json: bool,
    **values: Any,
) -> None:
    """Go on after an end, a pause or a crash.

    Options that are left out stay as they were, except that another --model drops --price and --context.
    An empty --mount, --pass-env or --notify clears it. Budgets count from the run's start.

    \b
    Example: eventflow resume --time 2h
    """
    from eventflow.runtime import runs

    path = choose_run(run, to_change=True)
    changes = p.chosen(values)
    drive(
        path,
        lambda listener, notify: runs.resume(
            p.plugins(), path, changes, source=source, guidance=guidance, listener=listener, notify=notify
        ),
        detach=bool(detach),
        as_json=as_json,
        hook=hook,
    )


def drive(
    path: Path,
    work: Callable[["Listener", "Notify"], "RunState"],
    *,
    detach: bool,
    as_json: bool,
    hook: str | None = None,
) -> NoReturn:
    """Show a run's progress, and then its outcome. Exits with the run's status."""
    from eventflow.audit.status import exit_code
    from eventflow.cli.detaching import fork_detached
    from eventflow.cli.notifying import Notifier
    from eventflow.ui.progress import Progress

    release_terminal = None
    if detach:
        release_terminal = fork_detached(path)
        if release_terminal is None:  # This is the parent, and the run has started.
            print_outcome(path, as_json)
            sys.exit(0)
    with Progress(path, plain=detach) as progress, Notifier(path, hook, progress.notice) as notifier:

        def listener(state: "RunState", event: "Event") -> None:
            nonlocal release_terminal
            progress.event(state, event)
            notifier.event(state, event)
            under_way = event.type not in ("run_started", "run_resumed") and state.status == "researching"
            if release_terminal and under_way:
                progress.flush()
                release_terminal()
                release_terminal = None

        state = work(listener, progress.notice)
        write_final_report(path, progress.notice)
    print_outcome(path, as_json)
    sys.exit(exit_code(state))


def write_final_report(path: Path, notify: "Notify") -> None:
    """Put the report of an ended run into its result/, which each controller writes anew."""
    try:
        from eventflow.store.history import History
        from eventflow.ui.outcome import report_path

        with History.open(path) as history:
            state = history.state()
            if state.status == "ended" and state.answer:
                from eventflow.ui.report import write_report

                write_report(history, report_path(history.path, state))
    except Exception as error:  # A failed report must not fail the run.
        notify(f"The report was not written: {error}")


def print_outcome(path: Path, as_json: bool) -> None:
    from eventflow.audit.status import run_status
    from eventflow.store.history import History
    from eventflow.ui.outcome import outcome

    # A run outlives the terminal that started it, and its exit status must not depend on that terminal.
    with History.open(path) as history, suppress(OSError):
        state = history.state()
        if as_json:
            print_json(run_status(history, state))
        else:
            print_result(outcome(history, state))
    drop_unwritable_output()


COMMANDS: list[click.Command] = [run, resume]
