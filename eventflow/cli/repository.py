"""`eventflow commit`."""

import shlex
from dataclasses import asdict
from pathlib import Path

import click

from eventflow.cli import parameters as p
from eventflow.cli.output import print_result


@click.command()
@p.run_argument
@click.option("--branch", metavar="NAME", required=True, help="The new branch.")
@click.option(
    "--at", "ref", metavar="REF", default="best", show_default=True, help="The last stage to commit."
)
@click.option(
    "--repo", type=click.Path(path_type=Path), help="Where the repository is now, or a clone of it."
)
@p.json_option
def commit(run: Path | None, branch: str, ref: str, repo: Path | None, as_json: bool) -> None:
    """Write a new git branch, with a commit for each stage on the way to the best.

    It starts at the commit that the run started from. The working tree, the index and every existing branch
    stay as they are.

    \b
    Example: eventflow commit --branch faster
    """
    from eventflow.repository.commits import write_branch
    from eventflow.repository.messages import STARTING_POINT
    from eventflow.runtime.result.claim import claim_sentence
    from eventflow.runtime.result.summary import caution_lines

    with p.open_history(run) as history:
        written = write_branch(history, ref, branch, repo)
        state = history.state()
    lines = [f"Wrote the branch {branch} in {written.repository}:"]
    lines += [f"  {one.id[:10]}  {one.subject}" for one in written.commits]
    if written.untracked:
        names = ", ".join(written.untracked)
        lines.append(f"It adds your untracked {names}, as the code uses them. Look before you push.")
    if written.commits[-1].stage == state.best_number:
        lines += ["", claim_sentence(state), *caution_lines(state)]
    git = ["git"] if Path.cwd().is_relative_to(written.repository) else ["git", "-C", written.repository]
    lines += [
        "",
        "Next:",
        f"  {shlex.join([*git, 'log', '-p', f'{written.base[:10]}..{branch}'])}  # review it",
    ]
    stash = (
        ", after `git stash -u`" if written.commits[0].subject == STARTING_POINT.partition("\n")[0] else ""
    )
    lines.append(f"  {shlex.join([*git, 'merge', branch])}  # take it{stash}")
    print_result("\n".join(lines), asdict(written), as_json=as_json)


COMMANDS: list[click.Command] = [commit]
