"""What is refused before any agent is started. The PATH holds none."""

import shutil

import pytest

from tests.harness import cli, require_sandbox
from tests.repository.repos import MEASURE, repository
from tests.tasks.packages import write


@pytest.fixture(autouse=True)
def _nothing_of_the_user(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in filter(shutil.which, ("bwrap", "git")):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    monkeypatch.delenv("CODEX_HOME", raising=False)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "Claude Code is not on the PATH. Install it"),
        (["--model-option", "temperature=0"], "--model-option temperature cannot reach them"),
        (["--role-model", "critic=x"], "the roles are researcher"),
        (["--pass-env", "CLAUDE_CODE_OAUTH_TOKEN"], "would show commands the login"),
    ],
)
def test_it_is_refused_with_the_cause_and_leaves_no_run(toy, out, monkeypatch, options, words):
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "made-up")
    result = cli("run", toy, "--out", out, "--agent", "claude-code", "--sandbox", "none", *options, code=2)
    assert words in result.stderr
    assert not out.exists()


@pytest.mark.parametrize("variable", ["CLAUDE_CONFIG_DIR", "CODEX_HOME"])
@pytest.mark.parametrize("place", [".agent", "data/agent"])
def test_a_login_inside_the_repository_is_never_copied(out, tmp_path, monkeypatch, variable, place):
    repo = repository(tmp_path / "repo")
    write(repo, {f"{place}/auth.json": "made-up"})
    monkeypatch.setenv(variable, str(repo / place))
    result = cli("run", repo, *MEASURE, "--out", out, "--agent", "codex", code=2)
    assert f"keeps its login in {repo / place}" in result.stderr
    assert not out.exists()


def test_a_program_that_is_installed_inside_the_repository_is_asked_for_its_version(out, tmp_path):
    require_sandbox("bwrap")
    repo = repository(tmp_path / "repo", {"tools/claude": "#!/bin/sh\necho 1.0.0\n"})
    (repo / "tools/claude").chmod(0o755)
    (tmp_path / "bin/claude").symlink_to(repo / "tools/claude")
    result = cli("run", repo, *MEASURE, "--out", out, "--agent", "claude-code", code=2)
    assert "Claude Code 1.0.0 is too old" in result.stderr
