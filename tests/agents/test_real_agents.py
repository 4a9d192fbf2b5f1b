"""Runs scenarios.py, which starts the real agents, where they can reach and find nothing."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from eventflow.compute.sandbox import choose_mode
from tests.agents.isolation import PROGRAMS, run_isolated


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_the_real_agent_against_a_scripted_service(agent, tmp_path):
    installed = all(program.exists() for program in PROGRAMS.values())
    ready = installed and shutil.which("unshare") and choose_mode("auto") == "bwrap"
    if not ready or run_isolated("/bin/true").returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs npm, ip, unshare and bubblewrap")
    scenarios = Path(__file__).with_name("scenarios.py")
    options = [f"--basetemp={tmp_path}/t", "-p", "no:cacheprovider", "-k", agent]
    done = run_isolated(sys.executable, "-m", "pytest", scenarios, *options, cwd=tmp_path, timeout=600)
    assert done.returncode == 0
