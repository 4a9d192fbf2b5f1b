"""Running a task's rebuild step, which makes the artifact anew before it is scored."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.run_once import RunOnceResult, StoredTree, run_once
from eventflow.core.units import clip, parse_duration_ms
from eventflow.tasks.evaluator import MAX_MESSAGE
from eventflow.tasks.package import Task, with_seed


async def rebuild(
    task: Task,
    start: StoredTree | Path,
    sandbox: Sandbox,
    cpus: Sequence[int],
    gpus: Sequence[str],
    temp: Path,
    seed: int,
    memory_bytes: int | None = None,
) -> tuple[RunOnceResult, str | None]:
    """Make the artifact anew. `start` and `temp` are as for `run_once`.

    Also returns why that failed, if it did, in words that the agent may be told. When the task has `inputs`,
    nothing else of the result may reach the agent: no output, no exit code and no file.
    """
    assert task.rebuild is not None
    step = task.rebuild
    name = task.info.artifact
    clean = msgspec.structs.replace(
        sandbox,
        network=False,
        data=str(task.data) if task.data else None,
        inputs=str(task.inputs) if task.inputs else None,
        hidden=tuple(dict.fromkeys([*sandbox.hidden, *map(str, task.hidden)])),
    )
    launch = Launch(
        id=0,
        command=with_seed(step.command, seed),
        seed=seed,
        timeout_ms=parse_duration_ms(step.timeout),
        cpus=tuple(cpus),
        gpus=tuple(gpus[: step.gpus]),
        memory_bytes=memory_bytes,
    )
    result = await run_once(start, launch, clean, temp, name)
    if result.failure is None:
        return result, None
    if result.completion.outcome == "timed_out":
        problem = f"did not finish in {step.timeout}"
    elif result.completion.outcome == "out_of_memory":
        problem = "ran out of memory"
    elif result.failure.kind == "failed":
        problem = "failed"
    elif result.failure.kind == "missing":
        problem = f"did not write {name}"
    else:
        problem = result.failure.reason
    if task.inputs:
        output = "Its output is withheld, as it saw private inputs. Try it on an inputs/ folder of your own."
    else:
        output = f"Its output:\n{clip(result.completion.output, MAX_MESSAGE)}"
    return result, f"the rebuild step `{step.command}` {problem}. {output}"
