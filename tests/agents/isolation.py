"""The only way that tests run a coding agent.

It is the pinned copy that `make test` installs, in a network namespace with loopback alone, with an empty
environment, a new home folder and a PATH that holds no other copy.

    python -m tests.agents.isolation COMMAND...    # runs any command so
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MODULES = Path(__file__).with_name("node_modules")
_PROCESSOR = {"x86_64": "x64", "aarch64": "arm64"}.get(os.uname().machine)
PROGRAMS = {
    "claude": MODULES / f"@anthropic-ai/claude-code-linux-{_PROCESSOR}/claude",
    "codex": MODULES / "@openai/codex/bin/codex.js",
}
# The namespace of processes ends, with the command, all that it started.
_UNSHARE = "unshare --user --map-root-user --net --pid --fork --kill-child --mount-proc"
_SET_UP = """
set -e
ip link set lo up
for settings in /etc/claude-code /etc/codex; do
    if [ -d $settings ]; then mount -t tmpfs none $settings; fi
done
env -i HOME="$0" PATH="$0/bin" LANG=C.UTF-8 "$@"
"""


def run_isolated(*command, **settings):
    helpers = {name: shutil.which(name) for name in ("bwrap", "git")}
    with tempfile.TemporaryDirectory() as home:
        Path(home, "bin").mkdir()
        for name, program in (PROGRAMS | helpers).items():
            if program:
                Path(home, "bin", name).symlink_to(program)
        return subprocess.run(
            [*_UNSHARE.split(), "sh", "-c", _SET_UP, home, *command],
            env={"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"},
            **settings,
        )


if __name__ == "__main__":
    sys.exit(run_isolated(*sys.argv[1:]).returncode)
