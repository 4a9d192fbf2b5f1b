"""Commands that replay, check and copy a run."""

import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eventflow.cli import parameters as p
from eventflow.cli.choosing import choose_run
from eventflow.cli.help import SectionedCommand
from eventflow.cli.output import print_bytes, print_json, print_notice, print_result
from eventflow.core.units import format_error, format_score, format_size, parse_duration_ms
from eventflow.ui.escaping import printable

if TYPE_CHECKING:
    from eventflow.audit.check import ReplayCheck
    from eventflow.audit.replay import Moment
    from eventflow.audit.sql import Rows
    from eventflow.audit.verify import Verification
    from eventflow.store.history import History

_PATH = click.Path(path_type=Path)
_PROBLEMS_SHOWN = 20


@click.command()
@click.argument("words", metavar="[RUN] QUERY", nargs=-1, required=True)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")
@click.option(
    "--timeout", default="10s", metavar="DURATION", show_default=True, help="The query's time limit."
)
@p.json_option
def sql(words: tuple[str, ...], as_csv: bool, timeout: str, as_json: bool) -> None:
    """Ask the log a question in read-only SQL.

    The table is events. The views are run_info, stages, evaluations, measurements, gate_decisions, cautions,
    withdrawals, anchors, interventions, commands, file_changes, leases and model_calls.

    \b
    Example: eventflow sql "SELECT reason FROM gate_decisions WHERE NOT accepted"
    """
    from eventflow.audit import sql as querying

    if len(words) > 2 or (as_csv and as_json):
        raise click.UsageError(
            "Give the query as one argument, in quotes, and at most one of --csv and --json."
        )
    if len(words) == 1 and os.path.exists(words[0]):
        raise click.UsageError(f"{words[0]} is a path. Give the QUERY after it, in quotes.")
    path = choose_run(Path(words[0]) if len(words) == 2 else None)
    columns, rows = querying.all_rows(path, words[-1], parse_duration_ms(timeout) / 1000)
    if as_json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    elif not as_csv:
        print_result(_table_text(columns, rows))
    elif sys.stdout.isatty():
        print_result(querying.as_csv(columns, rows).replace("\r\n", "\n").removesuffix("\n"))
    else:
        print_bytes(querying.as_csv(columns, rows).encode())


def _table_text(columns: list[str], rows: "Rows") -> str:
    # Cells are escaped here already, so that the widths count the escapes.
    cells = [
        ["" if cell is None else printable(str(cell)).replace("\n", "\\n") for cell in row]
        for row in (columns, *rows)
    ]
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


@click.command()
@p.run_argument
@click.option("--to", "ref", metavar="REF", help="The moment to show.")
@p.worker_option
@click.option("--into", type=_PATH, metavar="DIR", help="Write the workspace of that moment to a new folder.")
@click.option("--check", "checking", is_flag=True, help="Derive every decision again, and compare.")
@click.option("--team", metavar="FILE", help="With --check: this team in place of the recorded one.")
@click.option("--strict", is_flag=True, help="With --check: fail on changed prompt wording too.")
@p.json_option
def replay(
    run: Path | None,
    ref: str | None,
    worker: str | None,
    into: Path | None,
    checking: bool,
    team: str | None,
    strict: bool,
    as_json: bool,
) -> None:
    """Show or restore any moment, or check every decision.

    It never changes the run and never runs its code.

    \b
    Example: eventflow replay --to best --into best-workspace
    Example: eventflow replay --check
    """
    from eventflow.audit import replay as replaying

    usage = "Give either --to REF [--worker W] [--into DIR] or --check [--team FILE] [--strict]."
    if checking and (ref or worker or into):
        raise click.UsageError(usage)
    if not checking and (not ref or team or strict):
        raise click.UsageError(usage)
    with p.open_history(run) as history:
        if ref is None:
            sys.exit(0 if _check(history, team, strict=strict, as_json=as_json) else 1)
        at = replaying.moment(history, ref, worker)
        if into:
            replaying.checkout(history, at, into)
        known = replaying.facts(history, at)
        print_result(replaying.describe(at, known), known, as_json=as_json)
        if into:
            print_notice(f"Wrote the workspace to {into}.\n{replaying.data_note(history, at.state)}")


def _check(history: "History", team: str | None, *, strict: bool, as_json: bool) -> bool:
    from eventflow.audit.check import check

    result = check(history, team)
    ok = result.ok and not (strict and result.drifted)
    print_result(_check_text(result), {"ok": ok, **asdict(result)}, as_json=as_json)
    return ok


def _check_text(result: "ReplayCheck") -> str:
    if result.difference:
        lines = [str(result.difference)]
    else:
        lines = [f"{result.decisions} decisions in {result.events} events match."]
    lines += result.notes
    if result.drifted:
        counted = f"{len(result.drifted)} of {result.prompts} prompts"
        lines.append(f"{counted} differ from the recorded ones. Only --strict fails on that.")
        lines += result.diffs.values()
    elif result.prompts:
        lines.append(f"{result.prompts} prompts match.")
    return "\n".join(lines)


@click.command()
@p.run_argument
@click.option("--head", metavar="HASH", help="A head hash noted earlier, which the log must still hold.")
@p.json_option
def verify(run: Path | None, head: str | None, as_json: bool) -> None:
    """Check the hash chain, every blob and every state move.

    Note the head hash somewhere else: only with it can a truncated or rewritten log be detected.

    \b
    Example: eventflow verify runs/last-night
    """
    from eventflow.audit import verify as verifying

    with p.open_history(run) as history:
        found = verifying.verify(history, head)
    print_result(_verification_text(found, head), {"ok": found.ok, **asdict(found)}, as_json=as_json)
    sys.exit(0 if found.ok else 1)


def _verification_text(found: "Verification", head: str | None) -> str:
    if not found.ok:
        total = f"The run does not verify. Problems found: {len(found.problems)}."
        return "\n".join([*found.problems[:_PROBLEMS_SHOWN], total])
    text = f"Verified {found.events} events and {found.blobs} blobs."
    if found.absent:
        text += f" Files dropped or left out, as recorded: {found.absent}."
    if head and not found.head.startswith(head.strip().lower()):
        text += "\nThe log holds the head that you gave, and has grown since."
    return f"{text}\nHead: {found.head}"


@click.command()
@p.run_argument
@click.option("--dry-run", is_flag=True, help="Only say what would go. This works on a live run too.")
@p.json_option
def gc(run: Path | None, dry_run: bool, as_json: bool) -> None:
    """Drop stored files that no stage, best candidate or workspace needs.

    Moments that held them can still be listed, but no longer rebuilt.

    \b
    Example: eventflow gc --dry-run
    """
    from eventflow.audit.storage import collect

    tally = collect(choose_run(run, to_change=not dry_run), dry_run=dry_run)
    text = (
        f"{'Would drop' if dry_run else 'Dropped'} {tally['blobs']} of the stored files, with "
        f"{format_size(tally['content_bytes'])}. The run now stores {format_size(tally['stored_bytes'])}."
    )
    print_result(text, {"dry_run": dry_run, **tally}, as_json=as_json)


@click.command()
@p.run_argument
@click.option("--from", "old", metavar="REF", default="start", show_default=True)
@click.option("--to", "new", metavar="REF", default="best", show_default=True)
@p.worker_option
@click.option("--patch", "as_patch", is_flag=True, help="Print only what `git apply` takes.")
@p.json_option
def diff(run: Path | None, old: str, new: str, worker: str | None, as_patch: bool, as_json: bool) -> None:
    """Compare the code, evidence and resources of two moments.

    For a rejected attempt, give event:N with the number of its evaluation.

    \b
    Example: eventflow diff --from start --to best --patch | git -C my-repository apply
    """
    from eventflow.audit.replay import facts, moment
    from eventflow.store.diff import diff_trees

    with p.open_history(run) as history:
        before = moment(history, old, worker)
        after = moment(history, new, worker)
        if as_patch:
            _print_patch(history, before, after)
            return
        code = diff_trees(history, before.tree, after.tree)
        if as_json:
            print_json({"from": facts(history, before), "to": facts(history, after), "diff": code})
            return
        for side, at in (("From", before), ("To", after)):
            title = f"{side} {at.ref} (event {at.state.seq}, {at.worker.name})"
            print_result(f"{title}\n  evidence:  {at.evidence}\n  resources: {at.resources}")
        print_result("\n" + (code.rstrip("\n") or "The files are the same."))


def _print_patch(history: "History", before: "Moment", after: "Moment") -> None:
    from eventflow.audit.patch import patch

    content, left_out = patch(history, after.state, before.code, after.code)
    if sys.stdout.isatty():
        print_result(content.decode(errors="replace"))
    else:
        print_bytes(content)
    if left_out:
        named = ", ".join(left_out[:10])
        if len(left_out) > 10:
            named += ", and more"
        print_notice(f"Left out, as outputs, too large or not stored: {named}.")
    if not content:
        print_notice("The patch is empty: the code is the same.")


@click.command(cls=SectionedCommand)
@p.run_argument
@click.option("--at", "ref", metavar="REF", default="best", show_default=True)
@p.task_option
@p.compute_options
@p.json_option
def reproduce(run: Path | None, ref: str, source: str | None, as_json: bool, **values: Any) -> None:
    """Run a stage's command again in a clean sandbox, and compare.

    The exit status is 1 unless the artifact is identical, or its score the same within noise.

    \b
    Example: eventflow reproduce --at stage:3
    """
    from eventflow.audit import reproduce as reproducing
    from eventflow.audit.replay import moment

    with p.open_history(run) as history:
        found = reproducing.reproduce(p.plugins(), history, moment(history, ref), p.chosen(values), source)
    noise = format_error(found.noise)
    verdict = {
        "identical": "Identical: the artifact is the same, byte for byte.",
        "within_noise": f"Same score within noise ({noise}), from a different artifact.",
        "different": f"Different: {found.problem or f'the score moved beyond noise ({noise}).'}",
    }[found.verdict]
    now = "none" if found.score is None else format_score(found.score)
    lines = [
        f"$ {found.command}",
        verdict,
        f"Score: recorded {format_score(found.recorded_score)}, now {now}.",
    ]
    if found.causes:
        lines.append("Likely causes:")
        lines += [f"  {cause}" for cause in found.causes[:_PROBLEMS_SHOWN]]
    elif found.environment:
        lines.append(f"Differences in the environment: {len(found.environment)}; --json lists them.")
    print_result("\n".join(lines), asdict(found), as_json=as_json)
    sys.exit(1 if found.verdict == "different" else 0)


@click.command()
@p.run_argument
@click.option("--at", "ref", metavar="REF", required=True, help="The last moment to share.")
@click.option("--out", type=_PATH, metavar="DIR", required=True, help="A new folder for the new run.")
@p.json_option
def fork(run: Path | None, ref: str, out: Path, as_json: bool) -> None:
    """Make a new run that shares this one's history up to a moment.

    `resume` starts it, perhaps with another model, team or guidance. What was spent until then still counts.

    \b
    Example: eventflow fork --at stage:3 --out runs/other-model
    """
    from eventflow.audit import copies

    with p.open_history(run) as parent:
        state = copies.fork(parent, ref, out)
    if options := copies.outside_access(state):
        print_notice(f"A resume keeps the recorded options, among them: {' '.join(options)}")
    text = f"Forked {parent.path} at event {state.seq}.\nNext: eventflow resume {shlex.quote(str(out))}"
    print_result(text, {"run": str(out.absolute()), "seq": state.seq}, as_json=as_json)


@click.command()
@p.run_argument
@click.option("--out", type=_PATH, metavar="FILE", required=True, help="A new file.")
@click.option("--full", is_flag=True, help="Keep large files too.")
@p.json_option
def export(run: Path | None, out: Path, full: bool, as_json: bool) -> None:
    """Write the log as one file, which every reading command takes as RUN.

    \b
    Example: eventflow export --out recordings/last-night.db
    """
    from eventflow.audit import copies

    with p.open_history(run) as history:
        left_out = copies.export(history, out, full=full)
        size = out.stat().st_size
    text = f"Wrote {out} ({format_size(size)})."
    if left_out:
        text += f" Files over {format_size(copies.LARGE_BYTES)} that it leaves out: {left_out}."
    data = {"path": str(out.absolute()), "size_bytes": size, "left_out": left_out}
    print_result(text, data, as_json=as_json)


COMMANDS: list[click.Command] = [diff, sql, replay, reproduce, verify, fork, gc, export]
