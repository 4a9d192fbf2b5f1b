"""The secret behind a table's split and shuffle.

A researcher knows the seed and most labels, and on a small table could try every value of the others. So the
draws also depend on a random key of the user's, which keeps one seed's split the same from run to run.
"""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from eventflow.store.user_state import user_state_folder


def key_file() -> Path:
    return user_state_folder() / "split.key"


def new_salt(fingerprint: bytes) -> str:
    """The salt for the table with this fingerprint. The log records it, and it gives nothing else away."""
    return blake3(_users_key() + fingerprint).hexdigest()


def _users_key() -> bytes:
    """Made on first use. Where it cannot be kept, each run has a key of its own."""
    path = key_file()
    fresh = secrets.token_hex(32).encode()
    with suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(fresh)
                os.link(draft.name, path)  # Of several runs that start at once, the first one wins.
    with suppress(OSError):
        return path.read_bytes() or fresh
    return fresh
