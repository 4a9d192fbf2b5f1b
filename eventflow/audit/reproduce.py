"""Running a result's command again in a clean sandbox, and saying why its outcome may differ."""

import asyncio
import math
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from msgspec.structs import replace

from eventflow.audit.replay import Moment
from eventflow.compute.hardware import probe_environment, probe_pool
from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.run_once import StoredTree, run_once
from eventflow.compute.sandbox import enforcement
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.estimates import t_quantile
from eventflow.core.leases import measuring_share
from eventflow.core.noise import is_noisy, std_dev
from eventflow.core.options import Options
from eventflow.core.state import RunState
from eventflow.core.units import clip
from eventflow.core.values import Evidence, Pool, RepositoryOptions
from eventflow.runtime.scoring import floor_run
from eventflow.runtime.seams import Plugins
from eventflow.runtime.setup import drift, make_sandbox, with_absolute_paths
from eventflow.runtime.tasks import checked_task
from eventflow.store import trees
from eventflow.store.database import Database
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.store.tree_edits import store_paths
from eventflow.tasks.scoring import Scorer, ScoreRequest

_MISSING = re.compile(r"No such file|FileNotFound|ModuleNotFound|command not found|wrote no")

ReproductionVerdict = Literal["identical", "within_noise", "different"]


@dataclass(frozen=True)
class Reproduction:
    verdict: ReproductionVerdict
    command: str
    recorded_score: float
    score: float | None
    noise: float
    problem: str | None  # Why there is no score.
    environment: list[str]  # How it differs from the recorded one.
    causes: list[str]


def reproduce(
    plugins: Plugins, history: History, at: Moment, given: dict[str, Any], source: str | None
) -> Reproduction:
    """`given` holds compute options. All work is done in a temporary folder."""
    evaluated = at.evaluated
    setup = at.state.setup
    if evaluated is None or evaluated.evidence.score is None:
        raise EventflowError(
            f"{at.ref} has no score to reproduce. Use best, or a stage of `eventflow stages`."
        )
    if not (command := setup.task.rebuild or evaluated.command):
        raise EventflowError(
            f"{at.ref} was submitted with no command that makes {setup.task.artifact}, so there is nothing "
            f"to run again. `eventflow replay --to {at.ref} --into DIR` writes its workspace."
        )
    history.require_whole(at.tree, at.ref)
    floor = at.state.floor
    needed = [at.tree]
    if setup.task.measures_code:
        needed += [at.state.start.tree, *filter(None, [floor.outputs if floor else None])]
    options = _options(history, setup, given)
    trusted = history.folder is not None and at.state.researcher.sets_floor
    pool = probe_pool(options.cpus, options.gpus)
    with TemporaryDirectory(prefix="eventflow-", ignore_cleanup_errors=True) as temp:
        home = RunFolder(Path(temp).resolve())
        task, _, _ = checked_task(plugins, source or history.state().task.source, options, home.path, setup)
        options = replace(options, python=options.python or task.python)
        sandbox = make_sandbox(plugins, task, options, home.path, [], trusted=trusted)
        sandbox = replace(sandbox, hidden=(*sandbox.hidden, str(history.path.resolve())))
        with History(Database.create(home.database), home) as scratch:
            history.blobs.copy_to(scratch.blobs, trees.reachable(history.blobs, needed))
            seed = options.seed if evaluated.seed is None else evaluated.seed
            launch = _launch(at, command, pool, options, seed)
            scorer = plugins.kind(task.info.kind).scorer(task)
            artifact, evidence = asyncio.run(_run(scratch, at, scorer, sandbox, launch))
    recorded = evaluated.evidence.score
    score = evidence.score
    noise = max(_tolerance(history.state(), evaluated.evidence), at.state.policy.least_gain)
    verdict: ReproductionVerdict
    if score is None or not math.isclose(score, recorded, abs_tol=noise):
        verdict = "different"
    elif artifact == evaluated.artifact:
        verdict = "identical"
    else:
        verdict = "within_noise"
    changes = _changes(setup, sandbox, pool)
    problem = None
    if not evidence.valid:
        problem = evidence.fault or evidence.message
    return Reproduction(
        verdict=verdict,
        command=command,
        recorded_score=recorded,
        score=score,
        noise=noise,
        problem=problem,
        environment=changes,
        causes=[] if verdict == "identical" else _causes(at, evaluated, sandbox, problem, changes),
    )


def _tolerance(state: RunState, evidence: Evidence) -> float:
    """How far two measurements of one tree lie apart 95 times in 100, where the run has measured that."""
    if is_noisy(state):
        return t_quantile(state.noise.degrees) * math.sqrt(2) * std_dev(state, evidence.score)
    return evidence.std_error or 0.0


def _options(history: History, setup: ev.Setup, given: dict[str, Any]) -> Options:
    recorded = setup.options
    if "ray" in given:
        raise EventflowError("`reproduce` runs on this machine. Leave out --ray, and run it on a node.")
    if history.folder:
        options = replace(recorded, network=False, gpus=None, disk_bytes=None)
    else:
        # An export may come from anyone, so none of its options may weaken or turn off the sandbox.
        options = Options(
            seed=recorded.seed, table=recorded.table, cpus=recorded.cpus, repository=_moved(setup)
        )
    return with_absolute_paths(replace(options, **given))


def _moved(setup: ev.Setup) -> RepositoryOptions:
    """For a copy of the repository elsewhere. No measurement reads the brief."""
    recorded = setup.options.repository
    private = tuple(name.removeprefix(f"{setup.task.source}/") for name in recorded.private)
    return replace(recorded, private=private, brief=None)


def _launch(at: Moment, command: str, pool: Pool, options: Options, seed: int) -> Launch:
    cpus = pool.cpus
    if at.state.task.measures_code:  # Its score may depend on the number of cores.
        cpus = cpus[: measuring_share(at.state)[0]]
    return Launch(
        id=0,
        command=command,
        timeout_ms=max(at.state.policy.command_timeout_ms, 2 * at.state.resources.command_ms),
        cpus=cpus,
        gpus=pool.gpus,
        seed=seed,
        stall_ms=at.state.policy.stall_ms,
        memory_bytes=options.memory_bytes,
        disk_bytes=options.disk_bytes,
    )


async def _run(
    scratch: History, at: Moment, scorer: Scorer, sandbox: Sandbox, launch: Launch
) -> tuple[str | None, Evidence]:
    """The hash of the new artifact, and its evidence."""
    blobs = scratch.blobs
    name = at.state.task.artifact
    tree = at.tree
    if not at.state.task.rebuild:  # Otherwise the scoring itself makes the artifact anew.
        result = await run_once(StoredTree(blobs, tree), launch, sandbox, scratch.path / "clean", name)
        if result.failure:
            message = f"the command {result.failure.reason}\n{clip(result.completion.output, 2000)}"
            return None, Evidence(valid=False, message=message.strip())
        tree = store_paths(blobs, result.folder, [name])
    temp = scratch.path / "scoring"
    temp.mkdir()
    request = ScoreRequest(
        blobs=blobs,
        tree=tree,
        start=at.state.start.tree,
        sandbox=sandbox,
        cpus=launch.cpus,
        gpus=launch.gpus,
        seed=launch.seed,
        temp=temp,
        cache=temp / "cache",
        command=at.evaluated.command if at.evaluated else None,
        floor=floor_run(at.state),
    )
    scored = await scorer.score(request)
    return scored.artifact.hash if scored.artifact else None, scored.evidence


def _changes(setup: ev.Setup, sandbox: Sandbox, pool: Pool) -> list[str]:
    then = setup.environment
    now = probe_environment(sandbox.python, pool)
    facts = {
        "hardware: the processor": (then.cpu, now.cpu),
        "hardware: the number of cores": (len(setup.pool.cpus), len(pool.cpus)),
        "hardware: the set of GPUs": (", ".join(then.gpus) or "empty", ", ".join(now.gpus) or "empty"),
        "system: the platform": (then.platform, now.platform),
        "system: the sandbox": (setup.sandbox.mode, sandbox.mode),
    }
    changes = [f"packages: {change}" for change in drift(then, now)]
    for name, (old, new) in facts.items():
        if old != new:
            changes.append(f"{name} was {old}, now {new}")
    return changes


def _causes(
    at: Moment, evaluated: ev.Evaluated, sandbox: Sandbox, problem: str | None, changes: list[str]
) -> list[str]:
    """The likely reasons why the result is not identical."""
    options = at.state.options
    causes = []
    if at.network:
        cause = "network: the run could reach it"
        if not enforcement(sandbox).network:
            cause += "; it cannot now, without --network"
        causes.append(cause)
    if evaluated.newer_code:
        newer = ", ".join(evaluated.newer_code)
        causes.append(f"code: {newer} changed after the recorded artifact was written")
    if options.mounts:
        causes.append(f"data: no fingerprint covers --mount {' '.join(options.mounts)}")
    if options.pass_env:
        causes.append(f"settings: the run had --pass-env {' '.join(options.pass_env)}")
    if not problem:
        causes.append("chance: the command may use unseeded random numbers, the clock or threads")
    elif _MISSING.search(problem):
        cause = "files: the command may lean on the old artifact, on a file outside the workspace"
        if at.state.task.ignore:
            cause += f", or one that the task ignores ({', '.join(at.state.task.ignore)})"
        causes.append(cause)
    return causes + changes[:10]
