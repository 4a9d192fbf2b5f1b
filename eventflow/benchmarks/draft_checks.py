"""The task of drafting a competition's package, scored by how much of `task check` the draft passes.

Run with no argument, this is that task's rebuild step, so the drafted code runs only in the sandbox. Run
with a path, it is the task's evaluator, which only reads the step's report.
"""

import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from eventflow.core.errors import EventflowError
from eventflow.core.units import clip
from eventflow.tasks.check_result import CheckResult
from eventflow.tasks.checks import full_checks, trial_sandbox
from eventflow.tasks.package import load_package

DRAFTED = ("task.toml", "task.md", "split.py", "evaluate.py")


async def _try_draft(draft: Path, trial: Path) -> list[CheckResult]:
    try:
        for name in DRAFTED:
            shutil.copyfile(Path("package", name), draft / name)
        shutil.copytree(draft, trial)
        split = subprocess.run([sys.executable, "split.py"], cwd=trial, capture_output=True, text=True)
        if split.returncode:
            return [CheckResult("split.py", "failed", clip(split.stderr, 2000))]
        task = load_package(trial)
    except (OSError, EventflowError) as error:
        return [CheckResult("package", "failed", str(error))]
    return [check async for check in full_checks(task, trial_sandbox(task, sys.executable, ()))]


def _judge(draft: Path) -> dict[str, object]:
    try:
        checks = msgspec.json.decode((draft / "checks.json").read_bytes(), type=list[CheckResult])
    except (OSError, msgspec.DecodeError):
        return {"valid": False, "message": "the checks did not finish"}
    faults = [f"{check.name}: {check.message}" for check in checks if check.status != "passed"]
    return {"score": 1 - len(faults) / len(checks), "message": "\n".join(faults) or "Every check passes."}


def main() -> None:
    if len(sys.argv) > 1:
        folder = Path(sys.argv[1])
    else:
        folder = Path("draft")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with tempfile.TemporaryDirectory() as scratch:
            found = asyncio.run(_try_draft(folder, Path(scratch, "package")))
        (folder / "checks.json").write_bytes(msgspec.json.encode(found))
    print(json.dumps(_judge(folder)))


if __name__ == "__main__":
    main()
