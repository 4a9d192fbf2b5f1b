"""Where eventflow keeps what belongs to the user, and must not travel with a run."""

import os
from pathlib import Path


def user_state_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "eventflow").absolute()
