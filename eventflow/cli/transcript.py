"""The command that prints a run as a conversation."""

from pathlib import Path

import click

from eventflow.cli import parameters as p
from eventflow.cli.output import print_result


@click.command()
@p.run_argument
@click.option("--branch", type=int, metavar="N", help="Only this branch.")
@click.option("--prompts", is_flag=True, help="Print the instructions and briefings in full.")
def transcript(run: Path | None, branch: int | None, prompts: bool) -> None:
    """Print what the researcher was told, thought, ran and got back.

    \b
    Example: eventflow transcript --branch 2
    """
    from eventflow.ui.transcript_text import show_transcripts

    with p.open_history(run) as history:
        state = history.state()
        if branch is None and not state.branches:
            print_result("No branch has begun, so there is no transcript. `eventflow status` says why.")
        branches = range(1, len(state.branches) + 1) if branch is None else [branch]
        show_transcripts(history, state, branches, prompts=prompts)
