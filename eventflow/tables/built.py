"""What building a package from a table has found. It is kept in the package, as build.json."""

from pathlib import Path

import msgspec

from eventflow.core.values import Caution, Value


class Built(Value, frozen=True, kw_only=True):
    notices: tuple[str, ...]
    cautions: tuple[Caution, ...] = ()
    salt: str | None = None

    def save(self, package: Path) -> None:
        """Call it last, as the file marks a finished build."""
        (package / "build.json").write_bytes(msgspec.json.encode(self))

    @classmethod
    def load(cls, package: Path) -> "Built | None":
        """None if no build has finished there."""
        try:
            return msgspec.json.decode((package / "build.json").read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return None
