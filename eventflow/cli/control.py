"""Commands that tell a run what to do, and `eventflow team`."""

from pathlib import Path

import click

from eventflow.cli import parameters as p
from eventflow.cli.choosing import choose_run
from eventflow.cli.output import print_notice, print_result
from eventflow.cli.running import drive, print_outcome, write_final_report


@click.command()
@p.run_argument
@click.option("--pause", is_flag=True, help="Stop at once, with no final answer.")
@p.task_option
@p.json_option
def stop(run: Path | None, pause: bool, source: str | None, as_json: bool) -> None:
    """End research and make the final answer.

    \b
    Example: eventflow stop --pause
    """
    from eventflow.runtime import runs

    path = choose_run(run, to_change=True)
    if not runs.ask_to_stop(path, pause=pause):
        if not pause:
            drive(
                path,
                lambda listener, notify: runs.resume(
                    p.plugins(), path, {}, source=source, stop=True, listener=listener, notify=notify
                ),
                detach=False,
                as_json=as_json,
            )
        with runs.take_over(path):
            pass  # Taking over a crashed run pauses it.
    print_outcome(path, as_json)


@click.command()
@p.run_argument
@click.option("-m", "--message", "text", metavar="TEXT", required=True, help="The guidance.")
def steer(run: Path | None, text: str) -> None:
    """Give the researchers guidance, which stays in every prompt.

    \b
    Example: eventflow steer -m "Try a log transform of the target."
    """
    from eventflow.runtime import runs

    path = choose_run(run, to_change=True)
    runs.steer(path, text)
    print_result(f"Logged in {path}. Every prompt from now on holds it.")


@click.command()
@p.run_argument
@click.option("--to", "ref", metavar="REF", required=True, help="The moment to go on from.")
@p.worker_option
@p.task_option
def rewind(run: Path | None, ref: str, worker: str | None, source: str | None) -> None:
    """Send a worker back to an earlier moment. Its workspace is stored first, so nothing is lost.

    \b
    Example: eventflow rewind --to stage:1
    """
    from eventflow.runtime import runs

    path = choose_run(run, to_change=True)
    request = runs.rewind(p.plugins(), path, ref, worker, source)
    write_final_report(path, print_notice)
    print_result(f"{request.worker} of {path} goes on from {ref}, which is event {request.anchor.seq}.")


@click.command()
@p.run_argument
@click.option("--at", "ref", metavar="stage:N", required=True, help="The stage to withdraw.")
@click.option(
    "-m", "--message", "reason", metavar="TEXT", required=True, help="Why. The researcher hears it."
)
@p.task_option
def reject(run: Path | None, ref: str, reason: str, source: str | None) -> None:
    """Withdraw a stage, and those built on it.

    They stay in the log, and leave the best, the result, the prompts and the blend. A run that has ended
    makes its final answer and its claim anew.

    \b
    Example: eventflow reject --at stage:3 -m "It trains on the validation rows."
    """
    from eventflow.runtime import runs

    path = choose_run(run, to_change=True)
    runs.reject(p.plugins(), path, ref, reason, source)
    write_final_report(path, print_notice)
    print_outcome(path, as_json=False)


@click.group()
def team() -> None:
    """Write teams.

    \b
    Example: eventflow team new my-team
    """


@team.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--from",
    "name",
    type=click.Choice(["solo", "lab"]),
    default="lab",
    show_default=True,
    help="The team to copy.",
)
def new(folder: Path, name: str) -> None:
    """Write an editable copy of a team: roles, prompts and thresholds.

    \b
    Example: eventflow team new my-team --from solo
    """
    from eventflow.researchers.model.team import copy_team
    from eventflow.store.database import disk_errors

    with disk_errors(folder):
        file = copy_team(name, folder)
    print_result(
        f"Wrote {file}, a copy of the {name} team (see --from). Edit it, and run with --team {folder}"
    )


COMMANDS: list[click.Command] = [stop, steer, rewind, reject, team]
