"""An agent's installed program, run in a sandbox of its own under a supervisor.

It gets the network and a new home folder, and starts in an empty folder. It sees no workspace, data or log.
"""

import asyncio
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from eventflow.agents.interface import Agent, Invocation
from eventflow.compute.cleanup import temporary_folder
from eventflow.compute.interface import Sandbox
from eventflow.compute.output import Output
from eventflow.compute.processes import Supervised
from eventflow.compute.sandbox import confine
from eventflow.compute.supervisor import JobSpec

_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_INHERITED = ("TZ", "LD_LIBRARY_PATH", *_CERTIFICATES, *_PROXIES, *map(str.lower, _PROXIES))
_YEAR_MS = 365 * 86_400_000
_QUESTION_TIMEOUT_MS = 60_000
_LONGEST_ANSWER_BYTES = 1 << 24


@dataclass(frozen=True)
class Program:
    agent: Agent
    path: Path
    commands_sandbox: Sandbox  # What the run hides from commands is hidden from the agent too.
    scratch: Path

    def job(self, folder: Path, invocation: Invocation, *, with_login: bool, stdin: str) -> JobSpec:
        """`folder` is the job's own, and holds its home."""
        home = home_in(folder)
        empty = folder / "empty"
        temp = folder / "tmp"
        empty.mkdir()
        temp.mkdir()
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        env |= {"LANG": "C.UTF-8", "HOME": str(home), "TMPDIR": str(temp), "PATH": str(empty)}
        writable = [str(folder)]
        if with_login:
            env |= self.agent.link_login(home)
            # The agent renews a login by replacing its file, so it must be able to write to the folder.
            writable += [os.path.realpath(path) for path in self.agent.login_paths() if path.is_dir()]
        # A supervisor gives its job no standard input, so a shell opens one.
        argv = ["/bin/sh", "-c", 'exec "$@" < "$0"', stdin, str(self.path), *invocation.arguments]
        job = JobSpec(argv=argv, cwd=str(empty), env=env | invocation.variables, timeout_ms=_YEAR_MS)
        if not with_login:  # Only a login that is being renewed is worth waiting for. Codex takes 2 s to end.
            job["grace_s"] = 0
        confine(job, self._sandbox(with_login), writable, str(temp), devices=())
        return job

    def run(self, *arguments: str, with_login: bool = False) -> tuple[int | None, str]:
        """The exit code and output of a short command, such as `--version`."""
        stdout = _WholeOutput()
        stderr = Output()
        with temporary_folder(self.scratch) as folder:
            invocation = Invocation(list(arguments), dict(self.agent.variables))
            job = self.job(folder, invocation, with_login=with_login, stdin=os.devnull)
            job["timeout_ms"] = _QUESTION_TIMEOUT_MS
            _, exit_code, _ = asyncio.run(Supervised(stdout, stderr).run(job, lambda _: None))
        return exit_code, stdout.data.decode(errors="replace") or stderr.text()

    def _sandbox(self, with_login: bool) -> Sandbox:
        login = [os.path.realpath(path) for path in self.agent.login_paths()]
        mounts = list(filter(None, map(os.environ.get, _CERTIFICATES)))
        hidden = [path for path in self.commands_sandbox.hidden if path not in login]
        if with_login:
            mounts += login
        return Sandbox(
            mode=self.commands_sandbox.mode,
            python=sys.executable,
            network=True,
            mounts=tuple(mounts),
            # Unlike a mount, this is shown even in a hidden folder, such as the task's own repository.
            links=(("program", str(self.path)),),
            hidden=tuple(hidden),
        )


def home_in(folder: Path) -> Path:
    home = folder / "home"
    home.mkdir(exist_ok=True)
    return home


class _WholeOutput(Output):
    def __init__(self) -> None:
        super().__init__()
        self.data = bytearray()

    def add(self, chunk: bytes) -> None:
        if len(self.data) < _LONGEST_ANSWER_BYTES:
            self.data += chunk
