"""The result of one check, of a task or of the machine."""

from typing import Literal

from eventflow.core.values import Value

# For a check that found nothing wrong, `doctor` prints "ok" and `task check` prints "passed".
CheckStatus = Literal["ok", "passed", "warning", "failed"]


class CheckResult(Value, frozen=True):
    name: str
    status: CheckStatus
    message: str
