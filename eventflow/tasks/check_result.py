"""The result of one check, of a task or of the machine."""

from typing import Literal

import msgspec

from eventflow.core.values import Value

# For a check that found nothing wrong, `doctor` prints "ok" and `task check` prints "passed".
CheckStatus = Literal["ok", "passed", "warning", "failed"]


class CheckResult(Value, frozen=True):
    name: str
    status: CheckStatus
    message: str

    def _asdict(self) -> dict[str, str]:
        return msgspec.structs.asdict(self)
