import os

import pytest

from eventflow.compute.sandbox import choose_mode
from tests.harness import toy_task
from tests.tasks.packages import write


@pytest.fixture(autouse=True, scope="session")
def _no_settings_of_the_user(tmp_path_factory):
    """No test may reach the user's own model service, or take their options."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_", "EVENTFLOW_"))]:
            patch.delenv(name)
        patch.delenv("PYTHONUNBUFFERED", raising=False)  # It would hide what buffering does to users.
        # With a fixed key, a table is split in the same way on every machine.
        state = write(tmp_path_factory.mktemp("state"), {"eventflow/split.key": "0" * 64})
        patch.setenv("XDG_STATE_HOME", str(state))
        if choose_mode("auto") is None and not os.environ.get("CI"):
            patch.setenv("EVENTFLOW_SANDBOX", "none")  # Tests of the sandboxes themselves are then skipped.
        yield


@pytest.fixture
def toy(tmp_path):
    return toy_task(tmp_path / "toy")


@pytest.fixture
def out(tmp_path):
    """Where a test's run goes."""
    return tmp_path / "run"
