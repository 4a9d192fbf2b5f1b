"""`eventflow list`."""

from pathlib import Path

import click

from eventflow.cli.output import print_json, print_notice, print_result


@click.command("list")
@click.argument("given", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print a list of what `status --json` prints.")
def list_runs(given: Path | None, as_json: bool) -> None:
    """List the runs under a folder, with their claims and costs.

    DIR is ./runs by default. The newest run comes first, and runs of one task stand together.

    \b
    Example: eventflow list
    """
    from eventflow.ui.run_list import Listing, attempt, find_runs, read_row
    from eventflow.ui.run_table import run_table

    folder = given or Path("runs")
    paths = find_runs(folder) if given or folder.exists() else []
    if as_json:
        _print_statuses(paths)
    elif paths:
        print_result(run_table(Listing.of(attempt(path, read_row) for path in paths)))
    else:
        print_result(f"There is no run under {folder.absolute()}. Start one: eventflow run concrete")


def _print_statuses(paths: list[Path]) -> None:
    """A run that cannot be read has no status, so it is named on stderr."""
    from eventflow.audit.status import detailed_status
    from eventflow.ui.run_list import Unread, attempt, started

    dated = []
    for path in paths:
        found = attempt(path, lambda history: (started(history), detailed_status(history, history.state())))
        if isinstance(found, Unread):
            print_notice(f"Left out {path}: {found.problem}")
        else:
            dated.append(found)
    print_json([status for _, status in sorted(dated, key=lambda pair: pair[0], reverse=True)])


COMMANDS: list[click.Command] = [list_runs]
