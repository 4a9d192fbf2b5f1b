"""Checking what a run is given, and preparing what it works with, before any event or model call."""

import asyncio
import dataclasses
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from eventflow import __version__
from eventflow.compute.gpu_trial import try_gpus
from eventflow.compute.hardware import probe_environment, probe_pool
from eventflow.compute.interface import Cluster, Sandbox
from eventflow.compute.sandbox import choose_mode, enforcement, sandbox_notices
from eventflow.compute.secrets import WITHHELD, redact, secret_in, without_secrets
from eventflow.core import events as ev
from eventflow.core.decide import POLICY_VERSION
from eventflow.core.errors import EventflowError
from eventflow.core.options import Options, Team
from eventflow.core.values import Caution, Environment, Inheritance, Pool, TaskInfo
from eventflow.researchers.floor import inherited_floor
from eventflow.researchers.interface import Researcher
from eventflow.researchers.model.clients import names_a_model
from eventflow.researchers.model.team import BUILTIN_TEAMS, load_team, team_file, with_reapply
from eventflow.runtime.seams import Plugins
from eventflow.runtime.tasks import checked_task
from eventflow.store.folder import RunFolder
from eventflow.tasks.fingerprints import Fingerprinter, combined, first_difference
from eventflow.tasks.kind import TaskKind
from eventflow.tasks.package import Task, sandbox_for
from eventflow.tasks.scoring import Scorer
from eventflow.tasks.sources import needs_model


@dataclasses.dataclass(kw_only=True)
class RunContext:
    """What a run's effects work with. `setup` is the part of it that is logged."""

    setup: ev.Setup
    task: Task
    kind: TaskKind
    scorer: Scorer
    fingerprinter: Fingerprinter
    sandbox: Sandbox
    researchers: dict[str, Researcher]
    cluster: Cluster | None
    notices: list[str]

    def task_change(self) -> str | None:
        return first_difference(self.setup.fingerprints, self.fingerprinter.take())


def prepare(
    plugins: Plugins,
    source: str,
    options: Options,
    folder: RunFolder,
    earlier: ev.Setup | None = None,
    *,
    idle: bool = False,
    inheritance: Inheritance | None = None,
) -> RunContext:
    """The task must be the one that any `earlier` setup recorded. In an `idle` run no one takes a turn."""
    _require_utf8(source, options)
    team = load_team(options.team)
    _refuse_secrets(team, f"The team {options.team}")
    run_key = None if idle else combined({"run": str(folder.path)})[:32]
    chosen = plugins.researcher(options, team, run_key)
    pool = probe_pool(options.cpus, None if options.ray else options.gpus)
    task, fingerprinter, fingerprints = checked_task(plugins, source, options, folder.path, earlier)
    kind = plugins.kind(task.info.kind)
    info = _info_for_the_log(task, earlier)
    options = replace(options, python=options.python or task.python)
    if info.measures_code:
        team = with_reapply(team)
    _check_repeats(options, task)
    if earlier:
        inheritance = earlier.inheritance
    researchers = _researchers_in_order(plugins, chosen, task, source, options, inheritance)
    notices = list(task.notices) if earlier is None else []
    sandbox = make_sandbox(
        plugins, task, options, folder.path, notices, trusted=chosen is None and inheritance is None
    )
    notices += sandbox_notices(options.sandbox, sandbox)
    if chosen and not idle:
        notices += chosen.prepare(sandbox, folder.cache / "temp")
    if not options.ray:  # A cluster tries the GPUs of each slot.
        pool = _usable_pool(pool, options, sandbox, earlier, notices)
    if system := folder.network_file_system():
        notices.append(f"{folder.path} is on {system}. While the run is live, read it only on this host.")
    _require_gpus(task, pool)
    cluster = plugins.connect_cluster(options, sandbox) if options.ray and not idle else None
    if cluster:
        notices += cluster.notices
        environment = cluster.environment
    else:
        environment = probe_environment(sandbox.python, pool, sandbox.mounts)
    setup = ev.Setup(
        version=__version__,
        policy_version=POLICY_VERSION,
        options=_for_the_log(options),
        team=team,
        task=info,
        fingerprint=earlier.fingerprint if earlier else combined(fingerprints),
        fingerprints=fingerprints,
        environment=environment,
        pool=pool,
        sandbox=cluster.enforcement if cluster else enforcement(sandbox),
        windows=asyncio.run(_windows(researchers[-1])),
        researchers=tuple(researcher.traits for researcher in researchers),
        remote=options.ray is not None,
        cautions=earlier.cautions if earlier else _cautions(task, inheritance),
        inheritance=inheritance,
    )
    return RunContext(
        setup=setup,
        task=task,
        kind=kind,
        scorer=kind.scorer(task),
        fingerprinter=fingerprinter,
        sandbox=sandbox,
        researchers={researcher.traits.name: researcher for researcher in researchers},
        cluster=cluster,
        notices=notices,
    )


def _require_utf8(source: str, options: Options) -> None:
    try:
        msgspec.json.encode((source, os.path.abspath(source), options))
    except UnicodeEncodeError as error:
        raise EventflowError(f"{error.object!r} is not valid UTF-8. Rename it, or type it again.") from None


def _check_repeats(options: Options, task: Task) -> None:
    if options.repeats and options.repeats > 1 and not task.info.rebuild:
        raise EventflowError(
            f"--repeats needs a measurement that eventflow runs itself, and {task.info.name} has none. "
            "Leave the option out, or give the task a [rebuild] step."
        )


def _cautions(task: Task, inheritance: Inheritance | None) -> tuple[Caution, ...]:
    if inheritance is None or not task.info.predicts:
        return task.cautions
    message = (
        f"The run starts from work that was chosen in {inheritance.run}. "
        "If that run saw rows that are kept back here, the scores flatter it."
    )
    return (*task.cautions, Caution(kind="inherited", message=message))


def _require_gpus(task: Task, pool: Pool) -> None:
    if task.info.evaluation_gpus > len(pool.gpus):
        raise EventflowError(
            f"The task's scoring needs {task.info.evaluation_gpus} GPUs, and the run has {len(pool.gpus)}. "
            "Name more with --gpus; `eventflow doctor` says why any is left out."
        )


def _researchers_in_order(
    plugins: Plugins,
    chosen: Researcher | None,
    task: Task,
    source: str,
    options: Options,
    inheritance: Inheritance | None,
) -> list[Researcher]:
    """The researchers in the order that they work. With none chosen, the one that sets the floor is alone."""
    first = next(filter(None, (make(task) for make in plugins.floor_setters)), None)
    if inheritance:
        # The earlier run's work is the floor. With none chosen, one that searches goes on from there.
        follower = chosen or (first if first and first.traits.searches else None)
        return [inherited_floor(task, inheritance), *filter(None, [follower])]
    if chosen:
        return [first, chosen] if first and options.baseline else [chosen]
    if first is None or needs_model(source):
        raise EventflowError(
            f"{task.info.name} needs a language model. Set OPENAI_API_KEY or ANTHROPIC_API_KEY, or "
            f"--base-url for a local server, and type: eventflow run {shlex.quote(source)} --model NAME\n"
            "Or use your own coding agent: --agent claude-code, or --agent codex."
        )
    return [first]


def _usable_pool(
    pool: Pool, options: Options, sandbox: Sandbox, earlier: ev.Setup | None, notices: list[str]
) -> Pool:
    trial = try_gpus(options.gpus, sandbox)
    notices += trial.notices(expected=bool(earlier and earlier.pool.gpus))
    if options.cpus and options.cpus > len(pool.cpus):
        notices.append(f"--cpus {options.cpus} is more than this process may use; it has {len(pool.cpus)}.")
    return replace(pool, gpus=trial.gpus)


async def _windows(researcher: Researcher) -> dict[str, int]:
    try:
        return await researcher.windows()
    finally:
        await researcher.close()


def make_sandbox(
    plugins: Plugins, task: Task | None, options: Options, home: Path, notices: list[str], *, trusted: bool
) -> Sandbox:
    """Code is `trusted` if only eventflow and the task's author wrote it. Nothing else runs unconfined."""
    mode = choose_mode(options.sandbox)
    if mode is None and not trusted:
        raise EventflowError(
            "This machine offers neither bubblewrap nor Landlock, so a model's commands could read and "
            "change all that you can. `eventflow doctor` says how to fix that; --sandbox none accepts it."
        )
    if mode is None:
        notices.append("No sandbox is available. The baseline runs only eventflow's and the task's own code.")
    for mount in options.mounts:
        if not os.path.exists(mount):
            raise EventflowError(f"--mount {mount} does not exist. Give the path of a file or folder.")
    for name in options.pass_env:
        if name not in os.environ:
            notices.append(f"--pass-env {name} passes nothing, as that variable is not set.")
    other_runs = [home.parent] if home.parent.name == "runs" else []
    logins = plugins.logins(options)
    if task:
        _refuse_logins_in(task, logins)
    plain = Sandbox(
        mode=mode or "none",
        python=options.python or sys.executable,
        network=options.network,
        mounts=options.mounts,
        hidden=tuple(str(path.resolve()) for path in (home, *other_runs, *logins)),
        pass_env=options.pass_env,
    )
    return sandbox_for(task, plain) if task else plain


def _refuse_logins_in(task: Task, logins: list[Path]) -> None:
    """Hiding would not help there: these folders are copied into the log, or always shown to commands."""
    folders = [task.start, task.data, task.inputs, *(Path(target) for _, target in task.links)]
    for login in filter(Path.exists, logins):
        for folder in filter(None, folders):
            if login.resolve().is_relative_to(folder.resolve()):
                raise EventflowError(
                    f"A coding agent keeps its login in {login}, and the researcher can read {folder}. "
                    "Move the one out of the other."
                )


def with_absolute_paths(options: Options) -> Options:
    """Options that hold from any folder and in any shell, since a resume may be typed elsewhere."""
    base_url = options.base_url
    if not base_url and names_a_model(options) and options.model_options.get("api") != "messages":
        base_url = os.environ.get("OPENAI_BASE_URL")
    return replace(
        options,
        team=options.team if options.team in BUILTIN_TEAMS else str(team_file(options.team)),
        ray=options.ray or None,
        python=_absolute_python(options.python),
        mounts=tuple(os.path.abspath(os.path.expanduser(mount)) for mount in options.mounts if mount),
        pass_env=tuple(filter(None, options.pass_env)),
        base_url=base_url or None,
    )


def _absolute_python(given: str | None) -> str | None:
    """`given` is a program's name or path, or the folder of a virtual environment."""
    if not given:
        return given
    python = os.path.expanduser(given)
    if os.path.isdir(python):
        python = os.path.join(python, "bin", "python")
    return os.path.abspath(shutil.which(python) or python)


def drift(before: Environment, now: Environment) -> tuple[str, ...]:
    old = {"Python": before.python, **before.packages}
    new = {"Python": now.python, **now.packages}
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return tuple(f"{name} was {old.get(name, 'absent')}, now {new.get(name, 'absent')}" for name in changed)


def _info_for_the_log(task: Task, earlier: ev.Setup | None) -> TaskInfo:
    if earlier is None:
        _refuse_secrets(task.info, f"The text of {task.source}")
    elif task.info.measures_code:
        # The user may have gone on working in the repository.
        return replace(earlier.task, source=task.info.source)
    elif secret_in(task.info.description):
        # The task of a run cannot be edited, so the run goes on with the text that it has had.
        return replace(task.info, description=earlier.task.description)
    return task.info


def _refuse_secrets(value: TaskInfo | Team, subject: str) -> None:
    for text in _texts(msgspec.to_builtins(value)):
        if name := secret_in(text):
            raise EventflowError(
                f"{subject} holds the secret in {name}, which would reach the log and the model. "
                f"Take it out of the text or, if it is no secret, unset {name}."
            )


def _texts(value: Any) -> Iterator[str]:
    """The strings in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)


def _for_the_log(options: Options) -> Options:
    url = options.base_url
    if url and (password := urlsplit(url).password):
        url = url.replace(f":{password}@", f":{WITHHELD}@")
    return replace(
        options,
        base_url=redact(url) if url else url,
        model_options=without_secrets(options.model_options, named=True),
    )
