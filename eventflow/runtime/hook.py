"""The command of `--notify`: running it, and remembering it for a resume.

It is kept with the user's own files and never in the run. A run can come from anyone, and resuming it must
not run their command outside the sandbox. Nor should a webhook's address travel with an export.
"""

import os
import shutil
import tempfile
from pathlib import Path

import msgspec
from blake3 import blake3

from eventflow.compute.output import Output
from eventflow.compute.processes import Supervised
from eventflow.compute.supervisor import JobSpec
from eventflow.store.atomic import write_atomically
from eventflow.store.history import History
from eventflow.store.user_state import user_state_folder


class Hook(msgspec.Struct, frozen=True):
    command: bytes
    folder: bytes  # Where it was given. `./notify.sh` must not come to mean another folder's script.

    @classmethod
    def given_here(cls, command: str) -> "Hook":
        return cls(os.fsencode(command), os.getcwdb())

    async def call(self, stdin: bytes, timeout_s: float) -> tuple[str | None, str]:
        """How it failed, if it did, and what it printed. Nothing that it started is left afterwards."""
        output = Output()
        with tempfile.TemporaryFile() as file:  # It has no name, so not even a kill leaves it behind.
            file.write(stdin)
            file.flush()
            source = f"/proc/{os.getpid()}/fd/{file.fileno()}"
            shell = shutil.which("bash") or "/bin/sh"
            job = JobSpec(
                # A supervisor gives its job no standard input, so a shell opens one.
                argv=["/bin/sh", "-c", 'exec "$@" < "$0"', source, shell, "-c", os.fsdecode(self.command)],
                cwd=os.fsdecode(self.folder),
                env=dict(os.environ),
                timeout_ms=round(timeout_s * 1000),
            )
            outcome, exit_code, _ = await Supervised(output).run(job, lambda _: None)
        if outcome != "exited":
            return (
                f"was stopped after {timeout_s:g}s" if outcome == "timed_out" else "was killed",
                output.text(),
            )
        return f"exited with {exit_code}" if exit_code else None, output.text()


def remember(run: Path, hook: Hook) -> None:
    """An empty command is forgotten."""
    file = _file(run)
    if hook.command:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, msgspec.msgpack.encode(hook))
    else:
        file.unlink(missing_ok=True)


def recall(run: Path) -> Hook | None:
    file = _file(run)
    return msgspec.msgpack.decode(file.read_bytes(), type=Hook) if os.path.exists(file) else None


def _file(run: Path) -> Path:
    """It belongs to this run at this place, so a copy, a fork or a later run of the same name has none."""
    with History.open(run) as history:
        (first,) = history.log.rows(0, 1)
        name = blake3(os.fsencode(f"{first.hash} {history.path.resolve()}")).hexdigest()
    return user_state_folder() / "notify" / name
