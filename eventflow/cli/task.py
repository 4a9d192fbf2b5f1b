"""`eventflow task`: listing, writing and checking task packages."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from eventflow.cli import parameters as p
from eventflow.cli.help import SectionedCommand
from eventflow.cli.output import print_json, print_result
from eventflow.core.errors import EventflowError


@click.group()
def task() -> None:
    """List, write and check tasks.

    \b
    Example: eventflow task new my-task && eventflow task check my-task
    """


@task.command("list")
@p.json_option
def list_tasks(as_json: bool) -> None:
    """List the built-in tasks.

    \b
    Example: eventflow task list
    """
    from eventflow.tasks.sources import builtin_tasks

    builtins = builtin_tasks(p.plugins().task_kinds)
    lines = []
    for builtin in builtins:
        note = " (needs --model)" if builtin.needs_model else ""
        lines.append(f"{builtin.name:16}{builtin.summary}{note}")
    print_result("\n".join(lines), builtins, as_json=as_json)


@task.command(cls=SectionedCommand)
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--from", "source", type=Path, help="A repository, or a prepared MLE-bench competition.")
@click.option("--paper", type=Path, metavar="FILE", help="A paper to reproduce, as Markdown or PDF.")
@p.repository_options
@p.metric_option
@p.repeats_option
@p.model_options
@p.stop_options
def new(folder: Path, source: Path | None, paper: Path | None, **values: Any) -> None:
    """Write a task package: one that works as it is, or one to fill in.

    For a repository, --command and the options that go with it are written into task.toml. For a
    competition, --model drafts the split and the evaluator, for you to review.

    \b
    Example: eventflow task new my-task --from ~/my-repository --command "python bench.py" --metric runtime
    """
    from eventflow.tables.sources import competition_folder
    from eventflow.tasks.scaffold import new_package

    if source and paper:
        raise EventflowError("--from and --paper make different kinds of task. Give one of them.")
    competition = competition_folder(source) if source else None
    model_source = click.get_current_context().get_parameter_source("model")
    if model_source is click.core.ParameterSource.COMMANDLINE and not competition:
        raise EventflowError("--model drafts only a competition's package. Give --from COMPETITION.")
    name = shlex.quote(os.path.join(".", folder))
    if "repository" in (given := p.chosen(values)):
        _for_repository(folder, name, source, given)
        return
    if competition and values["model"] not in (None, "baseline"):
        _draft(folder, name, competition, values)
    steps = new_package(folder, source, paper, competition)
    print_result(f"Wrote {folder}. {steps}\nThen: eventflow task check {name}")


def _for_repository(folder: Path, name: str, source: Path | None, given: dict[str, Any]) -> None:
    from eventflow.core.options import Options
    from eventflow.repository.scaffold import new_repository_task

    if source is None:
        raise EventflowError("--command and its options are for a repository. Name it with --from.")
    new_repository_task(folder, source, Options(**given))
    if (folder / "task.md").read_text("utf-8").strip():
        brief = "Its task.md is the researcher's brief."
    else:
        brief = "Its task.md is empty: write there what the researcher should know."
    print_result(f"Wrote {folder}. {brief}\nThen: eventflow task check {name}")


def _draft(folder: Path, name: str, competition: Path, values: dict[str, Any]) -> NoReturn:
    from eventflow.audit.status import exit_code
    from eventflow.benchmarks.drafting import draft
    from eventflow.core.options import Options
    from eventflow.runtime.runs import new_run_folder
    from eventflow.ui.progress import Progress

    options = Options(**p.chosen(values))
    with new_run_folder("draft") as out, Progress(out, plain=False) as progress:
        state = draft(p.plugins(), folder, competition, out, options, progress.event, progress.notice)
    if state.best and state.best.score == 1:
        print_result(
            f"Wrote {folder}. A model wrote its code, which will run without a sandbox: read split.py, "
            "evaluate.py and task.toml first. The checks cannot tell whether the metric is right.\n"
            f"Then: python {name}/split.py && eventflow task check {name}"
        )
        sys.exit(0)
    faults = state.best.evidence.message if state.best else "No draft was scored."
    why = f" {state.pause.detail}" if state.pause else ""
    print_result(
        f"The draft in {folder} is unfinished.{why}\n{faults}\n"
        f"Complete it as its README.md says, or `eventflow resume {out}` and copy from {out}/result/draft."
    )
    sys.exit(exit_code(state) or 1)


@task.command(cls=SectionedCommand)
@click.argument("source", metavar="TASK")
@click.option("--python", envvar="EVENTFLOW_PYTHON", metavar="PATH", help="The researcher's Python.")
@click.option(
    "--mount",
    envvar="EVENTFLOW_MOUNT",
    multiple=True,
    type=click.Path(exists=True),
    help="A path that the baseline and rebuild steps may read. Repeatable.",
)
@p.repository_options
@p.metric_option
@p.table_options
@p.json_option
def check(source: str, python: str | None, mount: tuple[str, ...], as_json: bool, **values: Any) -> None:
    """Try a task's evaluator on valid, missing and broken artifacts. Exits 1 when a check fails.

    This runs the task's baseline and rebuild commands, if it has any.

    \b
    Example: eventflow task check my-task --python ~/my-repository/.venv/bin/python
    """
    import asyncio
    import shutil
    import tempfile

    import msgspec

    from eventflow.core.options import Options
    from eventflow.runtime.setup import with_absolute_paths
    from eventflow.tasks.checks import trial_sandbox
    from eventflow.tasks.sources import open_task

    if not shutil.which(os.path.expanduser(python or sys.executable)):
        raise EventflowError(f"--python {python} is not a program. Give a path such as .venv/bin/python.")

    async def collect(build_dir: Path) -> list[dict[str, str]]:
        options = with_absolute_paths(Options(python=python, mounts=mount, **p.chosen(values)))
        opened = open_task(p.plugins().task_kinds, source, options, build_dir)
        sandbox = trial_sandbox(opened, options.python or opened.python or sys.executable, mount)
        checks = []
        async for result in p.plugins().kind(opened.info.kind).checks(opened, sandbox):
            checks.append(msgspec.structs.asdict(result))
            if not as_json:
                text = result.message.strip().replace("\n", "\n" + " " * 11)
                print_result(f"{result.status:9}{result.name:19}{text}")
        return checks

    with tempfile.TemporaryDirectory(prefix="eventflow-") as scratch:
        checks = asyncio.run(collect(Path(scratch, "task")))
    ok = all(result["status"] != "failed" for result in checks)
    if as_json:
        print_json({"ok": ok, "checks": checks})
    sys.exit(0 if ok else 1)
