"""Checking what a run is given, before anything is logged or bought."""

import asyncio
import dataclasses
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from eventflow import __version__
from eventflow.models.client import Endpoint, ModelClient
from eventflow.models.prices import context_window, known_price
from eventflow.researchers.model.team import BUILTIN_TEAMS, load_team, team_file
from eventflow.compute.gpu_trial import try_gpus
from eventflow.compute.hardware import probe_environment, probe_pool
from eventflow.compute.interface import Sandbox
from eventflow.compute.sandbox import choose_mode, enforcement, sandbox_notices
from eventflow.compute.secrets import redact, secret_in
from eventflow.core import events as ev
from eventflow.core.decide import POLICY_VERSION
from eventflow.core.errors import EventflowError
from eventflow.core.options import BASELINE, Options, Team
from eventflow.core.values import Environment, TaskInfo
from eventflow.tasks.fingerprints import Fingerprinter, combined, first_difference
from eventflow.tasks.package import Task
from eventflow.tasks.sources import builtin_tasks
from eventflow.runtime.tasks import checked_task
from eventflow.store.folder import RunFolder

if TYPE_CHECKING:
    from eventflow.cluster.placement import Cluster

WITHHELD = "[secret]"
_SECRET_OPTION = re.compile("api.?key|token$|secret|password|authorization", re.IGNORECASE)


@dataclasses.dataclass
class Equipment:
    """What a run's effects work with. `setup` is the part of it that is logged."""

    setup: ev.Setup
    task: Task
    fingerprinter: Fingerprinter
    sandbox: Sandbox
    clients: dict[str, ModelClient]
    notices: list[str]
    cluster: "Cluster | None"

    def task_change(self) -> str | None:
        return first_difference(self.setup.fingerprints, self.fingerprinter.take())


def equip(
    source: str, options: Options, folder: RunFolder, earlier: ev.Setup | None = None, *, idle: bool = False
) -> Equipment:
    """The task must be the one that any `earlier` setup recorded. An `idle` run will call no model."""
    try:
        msgspec.json.encode((source, os.path.abspath(source), options))
    except UnicodeEncodeError as error:
        raise EventflowError(f"{error.object!r} is not valid UTF-8. Rename it, or type it again.") from None
    team = load_team(options.team)
    _refuse_secrets(team, f"The team {options.team}")
    clients = {} if idle else model_clients(options, team, combined({"run": str(folder.path)})[:32])
    pool = probe_pool(options.cpus, None if options.ray else options.gpus)
    task, fingerprinter, fingerprints = checked_task(source, options, folder.path, earlier)
    info = _info_for_the_log(task, earlier)
    for_models = any(one.name == source and one.needs_model for one in builtin_tasks())
    if not options.has_model and (for_models or not (task.info.table or task.info.baseline)):
        raise EventflowError(
            f"{task.info.name} needs a language model. Set OPENAI_API_KEY, or --base-url for a local server, "
            f"and type: eventflow run {shlex.quote(source)} --model NAME"
        )
    notices = list(task.notices) if earlier is None else []
    sandbox = make_sandbox(task, options, folder.path, notices)
    notices += sandbox_notices(options.sandbox, sandbox)
    if not options.ray:  # A cluster tries the GPUs of each slot.
        trial = try_gpus(options.gpus, sandbox)
        pool = replace(pool, gpus=trial.gpus)
        notices += trial.notices(expected=bool(earlier and earlier.pool.gpus))
    if options.cpus and options.cpus > len(pool.cpus) and not options.ray:
        notices.append(f"--cpus {options.cpus} is more than this process may use; it has {len(pool.cpus)}.")
    if kind := folder.network_file_system():
        notices.append(f"{folder.path} is on {kind}. While the run is live, read it only on this host.")
    if task.info.evaluation_gpus > len(pool.gpus):
        raise EventflowError(
            f"The task's scoring needs {task.info.evaluation_gpus} GPUs, and the run has {len(pool.gpus)}. "
            "Name more with --gpus; `eventflow doctor` says why any is left out."
        )
    cluster = None
    if options.ray and not idle:
        from eventflow.cluster.placement import Cluster

        cluster = Cluster(options, sandbox)
        notices += cluster.notices
    setup = ev.Setup(
        version=__version__,
        policy_version=POLICY_VERSION,
        options=_for_the_log(options),
        team=team,
        task=info,
        fingerprint=earlier.fingerprint if earlier else combined(fingerprints),
        fingerprints=fingerprints,
        environment=cluster.environment
        if cluster
        else probe_environment(sandbox.python, pool, sandbox.mounts),
        pool=pool,
        sandbox=cluster.enforcement if cluster else enforcement(sandbox),
        windows={name: size for name, one in clients.items() if (size := asyncio.run(_window(one)))},
    )
    return Equipment(setup, task, fingerprinter, sandbox, clients, notices, cluster)


async def _window(client: ModelClient) -> int | None:
    try:
        return context_window(client.endpoint) or await client.listed_window()
    finally:
        await client.close()  # Its connections belong to this event loop.


def make_sandbox(task: Task, options: Options, home: Path, notices: list[str]) -> Sandbox:
    mode = choose_mode(options.sandbox)
    if mode is None and options.has_model:
        raise EventflowError(
            "This machine offers neither bubblewrap nor Landlock, so a model's commands could read and "
            "change all that you can. `eventflow doctor` says how to mend that; --sandbox none accepts it."
        )
    if mode is None:
        notices.append("No sandbox is available. The baseline runs only eventflow's and the task's own code.")
    for mount in options.mounts:
        if not os.path.exists(mount):
            raise EventflowError(f"--mount {mount} does not exist. Give the path of a file or folder.")
    for name in options.pass_env:
        if name not in os.environ:
            notices.append(f"--pass-env {name} passes nothing, as that variable is not set.")
    others = [home.parent] if home.parent.name == "runs" else []
    return Sandbox(
        mode=mode or "none",
        python=options.python or sys.executable,
        network=options.network,
        data=str(task.data.resolve()) if task.data else None,
        mounts=options.mounts,
        hidden=tuple(str(path.resolve()) for path in (home, *others, *task.hidden)),
        pass_env=options.pass_env,
    )


def anchored(options: Options) -> Options:
    """Options whose paths hold from any folder, since a resume may be typed elsewhere."""
    python = options.python and os.path.expanduser(options.python)
    if python and os.path.isdir(python):
        python = os.path.join(python, "bin", "python")
    return replace(
        options,
        team=options.team if options.team in BUILTIN_TEAMS else str(team_file(options.team)),
        ray=options.ray or None,
        python=python and os.path.abspath(shutil.which(python) or python),
        mounts=tuple(os.path.abspath(os.path.expanduser(mount)) for mount in options.mounts if mount),
        pass_env=tuple(filter(None, options.pass_env)),
        base_url=options.base_url
        or (os.environ.get("OPENAI_BASE_URL") or None if options.has_model else None),
    )


def drift(before: Environment, now: Environment) -> tuple[str, ...]:
    old, new = {"Python": before.python, **before.packages}, {"Python": now.python, **now.packages}
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return tuple(f"{name} was {old.get(name, 'absent')}, now {new.get(name, 'absent')}" for name in changed)


def model_clients(options: Options, team: Team, cache_key: str) -> dict[str, ModelClient]:
    if unknown := [role for role in options.role_models if role not in team.roles]:
        raise EventflowError(f"--role-model names {unknown[0]!r}, but the roles are {', '.join(team.roles)}.")
    if not options.has_model:
        if options.role_models or not options.baseline or options.team == "lab":
            raise EventflowError("--team lab, --role-model and --no-baseline need a model. Add --model NAME.")
        return {}
    names = {
        options.role_models.get(name) or role.model or options.model for name, role in team.roles.items()
    }
    if BASELINE in names:
        raise EventflowError("The baseline researcher cannot play a role in a team. Name a model for it.")
    if WITHHELD in f"{options.model_options} {options.base_url}":
        raise EventflowError("The log keeps no secrets, so give --model-option and --base-url again.")
    if "?" in (options.base_url or ""):
        raise EventflowError("--base-url cannot have a query. Leave it out; a key goes in OPENAI_API_KEY.")
    key = os.environ.get("OPENAI_API_KEY")
    if not key and not options.base_url:
        raise EventflowError(
            f"--model {options.model} needs a service. Set OPENAI_API_KEY for OpenAI's, or give --base-url "
            "(as in http://localhost:11434/v1) for any other."
        )
    endpoints = [
        Endpoint(name, options.base_url, key, options.model_options, options.price, cache_key)
        for name in sorted(names)
    ]
    clients = {endpoint.model: ModelClient(endpoint) for endpoint in endpoints}
    for endpoint in endpoints:
        if options.max_cost is not None and not known_price(endpoint):
            raise EventflowError(
                f"--max-cost cannot be kept, as the price of {endpoint.model} at this endpoint is unknown. "
                "Give --price IN,OUT in USD a million tokens, or use --max-total-tokens."
            )
    return clients


def _info_for_the_log(task: Task, earlier: ev.Setup | None) -> TaskInfo:
    if earlier is None:
        _refuse_secrets(task.info, f"The text of {task.source}")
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
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _for_the_log(options: Options) -> Options:
    url = options.base_url
    if url and (password := urlsplit(url).password):
        url = url.replace(f":{password}@", f":{WITHHELD}@")
    return replace(
        options,
        base_url=url and redact(url),
        model_options=without_secrets(options.model_options, named=True),
    )


def without_secrets(value: Any, *, named: bool = False, key: str = "") -> Any:
    """A JSON value with known secrets removed; if `named`, also the strings under keys that say so."""
    if isinstance(value, dict):
        return {name: without_secrets(item, named=named, key=name) for name, item in value.items()}
    if isinstance(value, list):
        return [without_secrets(item, named=named, key=key) for item in value]
    if isinstance(value, str):
        return WITHHELD if named and _SECRET_OPTION.search(key) else redact(value)
    return value
