"""What is refused before any agent is started. The PATH holds none."""

import pytest

from tests.harness import cli


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "Claude Code is not on the PATH. Install it"),
        (["--model-option", "temperature=0"], "--model-option temperature cannot reach them"),
        (["--role-model", "critic=x"], "the roles are researcher"),
        (["--pass-env", "CLAUDE_CODE_OAUTH_TOKEN"], "would show commands the login"),
    ],
)
def test_it_is_refused_with_the_cause_and_leaves_no_run(toy, out, tmp_path, monkeypatch, options, words):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "made-up")
    result = cli("run", toy, "--out", out, "--agent", "claude-code", "--sandbox", "none", *options, code=2)
    assert words in result.stderr
    assert not out.exists()
