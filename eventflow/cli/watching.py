"""Commands that show a run."""

import sys
import time
from pathlib import Path

import click

from eventflow.cli import parameters as p
from eventflow.cli.output import print_json, print_notice, print_result
from eventflow.cli.transcript import transcript


@click.command()
@p.run_argument
@click.option("--watch", is_flag=True, help="Keep it up to date until the run halts.")
@click.option(
    "--exit-status",
    is_flag=True,
    help="Exit as `run` would once the run has halted, and with 3 if it crashed.",
)
@p.json_option
def status(run: Path | None, watch: bool, exit_status: bool, as_json: bool) -> None:
    """Show where a run stands, and what it is doing.

    \b
    Example: eventflow status --watch
    """
    from eventflow.audit.status import condition, detailed_status, exit_code

    with p.open_history(run) as history:
        state = history.state()
        if as_json:
            while watch and condition(history, state) == "running":
                print_json(detailed_status(history, state), one_line=True)
                time.sleep(1)
            print_json(detailed_status(history, state), one_line=watch)
        else:
            from eventflow.ui.terminal import show_status

            show_status(history, state, watch=watch)
        if exit_status and condition(history, state) != "running":
            sys.exit(exit_code(state))


@click.command()
@p.run_argument
@click.option("--follow", is_flag=True, help="Print new events until the run halts.")
@click.option("--json", "as_json", is_flag=True, help="Print each event whole, as a line of JSON.")
def log(run: Path | None, follow: bool, as_json: bool) -> None:
    """Print a run's events.

    \b
    Example: eventflow log --follow
    """
    from eventflow.ui.event_lines import log_lines

    with p.open_history(run) as history:
        shown = 0
        while True:
            # Asked first, so that the last events of a run that halts meanwhile are not missed.
            live = follow and history.folder and history.folder.holder()
            after = shown
            shown = history.log.head()[0]
            for line in log_lines(history, after, shown, as_json=as_json):
                print_result(line)
            if not live:
                return
            time.sleep(0.2)


@click.command()
@p.run_argument
@p.json_option
def stages(run: Path | None, as_json: bool) -> None:
    """Draw the stages as a tree, each under its parent.

    \b
    Example: eventflow stages
    """
    from eventflow.audit.status import networked_stages, stage_statuses

    with p.open_history(run) as history:
        state = history.state()
        if as_json:
            print_json(stage_statuses(history, state))
        elif state.stages:
            from eventflow.ui.terminal import show, tree

            show(*tree(state, networked_stages(history)))
        else:
            print_result(
                "No result has passed the gate, so there is no stage. `eventflow log` shows what was tried."
            )


@click.command()
@click.argument("run", metavar="[RUN|DIR]", required=False, type=click.Path(path_type=Path))
@click.option("--port", type=p.whole_number(0, 65535), default=0, help="[default: any free one]")
def ui(run: Path | None, port: int) -> None:
    """Serve the web monitor on loopback, and print its address.

    For a folder of runs, it shows them side by side.

    \b
    Example: eventflow ui --port 8300
    Example: eventflow ui runs
    """
    from eventflow.ui import run_list, run_list_server
    from eventflow.ui.server import serve

    def announce(url: str) -> None:
        print_result(url)
        print_notice("Open this address in a browser. Ctrl-C stops the monitor, and not the run.")

    if run and run.is_dir() and not run_list.is_run(run):
        run_list_server.serve(run, port, announce)
        return
    with p.open_history(run) as history:
        serve(history, port, announce)


@click.command()
@p.run_argument
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="FILE", required=True, help="The file to write."
)
def report(run: Path | None, out: Path) -> None:
    """Write one self-contained HTML file about a run.

    \b
    Example: eventflow report --out report.html
    """
    from eventflow.ui.report import write_report

    with p.open_history(run) as history:
        write_report(history, out)
    print_result(f"Wrote {out}")


COMMANDS: list[click.Command] = [status, log, stages, transcript, ui, report]
