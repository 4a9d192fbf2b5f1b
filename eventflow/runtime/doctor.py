"""Checks of what a run will need on this machine, each with its remedy."""

import asyncio
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from eventflow.compute.cleanup import temporary_folder
from eventflow.compute.gpu_trial import try_gpus
from eventflow.compute.hardware import probe_environment, probe_pool
from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.run_once import run_once
from eventflow.compute.sandbox import bwrap_remedy, choose_mode, enforcement, refuses_renames
from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.core.units import format_size, headline
from eventflow.models.client import ModelClient
from eventflow.models.prices import context_window, known_price
from eventflow.models.values import Failure
from eventflow.researchers.model.clients import model_clients, names_a_model
from eventflow.researchers.model.team import load_team
from eventflow.researchers.model.tools import definitions
from eventflow.runtime.seams import Plugins
from eventflow.runtime.setup import with_absolute_paths
from eventflow.store.database import disk_errors
from eventflow.store.folder import RunFolder
from eventflow.tasks.check_result import CheckResult, CheckStatus

_Verdict = tuple[CheckStatus, str]
_WORST_FIRST = ("failed", "warning", "ok")
_LOW_DISK_BYTES = 1 << 30
_PROBE_ATTEMPTS = 4


def examine(plugins: Plugins, options: Options) -> Iterator[CheckResult]:
    options = with_absolute_paths(options)
    checks: dict[str, Callable[[Options], _Verdict]] = {
        "sandbox": _sandbox,
        "hardware": _hardware,
        "python": _python,
        "file system": _file_system,
    }
    if options.agent:
        checks["agent"] = lambda options: _agent(plugins, options)
    else:
        checks["model"] = _model
    for name, check in checks.items():
        try:
            yield CheckResult(name, *check(options))
        except EventflowError as error:
            yield CheckResult(name, "failed", str(error))


def _trial_sandbox(options: Options) -> Sandbox:
    mode = choose_mode(options.sandbox) or "none"
    python = options.python or sys.executable
    return Sandbox(
        mode=mode, python=python, network=options.network, mounts=options.mounts, pass_env=options.pass_env
    )


def _sandbox(options: Options) -> _Verdict:
    if choose_mode(options.sandbox) is None:
        message = f"Neither bubblewrap nor Landlock works, so only the baseline can run. {bwrap_remedy()}"
        return "failed", message
    enforced = enforcement(_trial_sandbox(options))
    if enforced.mode == "bwrap":
        return "ok", "; ".join(["bubblewrap", *enforced.gaps])
    gaps = list(enforced.gaps)
    if refuses_renames(_trial_sandbox(options)):
        gaps.append("programs other than Python and mv cannot move a file to another folder")
    return "warning", f"{enforced.mode}: {'; '.join(gaps)}. Bubblewrap closes these gaps. {bwrap_remedy()}"


def _hardware(options: Options) -> _Verdict:
    pool = probe_pool(options.cpus, "none")
    sandbox = _trial_sandbox(options)
    memory = format_size(probe_environment(sandbox.python, pool).memory_bytes)
    trial = try_gpus(options.gpus, sandbox)
    summary = f"{len(pool.cpus)} cores, {memory}, {'; '.join(trial.labels) or 'no GPU'}"
    if not trial.left_out:
        return "ok", summary
    status: CheckStatus = "failed" if trial.failed else "warning"
    return status, f"{summary}. {' '.join(trial.left_out)}"


def _python(options: Options) -> _Verdict:
    sandbox = _trial_sandbox(options)
    cpus = probe_pool(options.cpus, "none").cpus
    launch = Launch(
        id=0,
        command="python -V && python -c 'import lightgbm, pandas, sklearn'",
        timeout_ms=120_000,
        cpus=cpus,
    )
    with temporary_folder(Path(tempfile.gettempdir())) as temp:
        done = asyncio.run(run_once(None, launch, sandbox, temp)).completion
    lines = done.output.strip().splitlines() or [""]
    first = lines[0]
    last = headline(lines[-1], 200)
    if done.exit_code == 0:
        return "ok", f"{first} runs in the sandbox, with the baseline's libraries"
    if first.startswith("Python"):
        remedy = "Install pandas, scikit-learn and lightgbm (which needs libgomp1) for tables."
        return "warning", f"{first} runs, but the baseline cannot: {last}. {remedy}"
    return "failed", f"Python does not run in the sandbox: {last}. Give --mount for what it lacks."


def _file_system(options: Options) -> _Verdict:
    here = Path("runs") if Path("runs").is_dir() else Path.cwd()
    with disk_errors(here), temporary_folder(here):
        free_bytes = shutil.disk_usage(here).free
    if sqlite3.sqlite_version_info < (3, 38):
        return "failed", f"SQLite is {sqlite3.sqlite_version}. Use a Python that is built with 3.38 or later."
    if kind := RunFolder(here).network_file_system():
        remedy = "Read a live run only on its own host, or put --out on a local disk."
        return "warning", f"{here} is on {kind}. {remedy}"
    if free_bytes < _LOW_DISK_BYTES:
        remedy = "Free some, or put --out elsewhere."
        return "warning", f"Only {format_size(free_bytes)} is free in {here}. {remedy}"
    return "ok", f"{format_size(free_bytes)} free in {here}; SQLite {sqlite3.sqlite_version}"


def _agent(plugins: Plugins, options: Options) -> _Verdict:
    """The checks that a run makes before its first turn."""
    researcher = plugins.researcher(options, load_team(options.team), "doctor")
    assert researcher is not None
    if choose_mode(options.sandbox) is None:
        return "failed", "It is not started, as there is no sandbox to confine it."
    with temporary_folder(Path(tempfile.gettempdir())) as scratch:
        return "ok", " ".join(researcher.prepare(_trial_sandbox(options), scratch))


def _model(options: Options) -> _Verdict:
    if not names_a_model(options):
        message = "none given, so tables run on the baseline researcher. Add --model NAME to try a service."
        return "ok", message
    clients = model_clients(options, load_team(options.team), "doctor").values()
    verdicts = [asyncio.run(_probe(client, options.context)) for client in clients]
    return min(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict[0]))


async def _probe(client: ModelClient, given_window: int | None) -> _Verdict:
    """One small, real call. A service can answer well and still ignore tools."""
    name = client.endpoint.model
    quirks: list[str] = []
    asked = [{"role": "user", "content": "Use the bash tool to run: echo hello"}]
    try:
        if problem := await client.unreachable():
            return "failed", problem
        for _ in range(_PROBE_ATTEMPTS):
            reply = await client.complete(asked, definitions(["bash"]), quirks=quirks, timeout_s=120)
            if not (isinstance(reply, Failure) and reply.quirk):
                break
            quirks.append(reply.quirk)
    finally:
        await client.close()
    if isinstance(reply, Failure):
        return "failed", reply.message
    if not reply.calls:
        return "failed", (
            f"{name} answered, but called no tool. Use a model trained for tools, and turn them on in the "
            "server (vLLM: --enable-auto-tool-choice and --tool-call-parser; llama.cpp: --jinja)."
        )
    window = given_window or client.window_tokens or context_window(client.endpoint)
    facts = [f"a window of {window} tokens" if window else "window unknown (give --context)"]
    if not known_price(client.endpoint):
        facts.append("price unknown (give --price)")
    return "ok", f"{name} calls tools; {'; '.join(facts)}"
