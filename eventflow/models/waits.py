"""How long a service asks us to wait before the next attempt."""

import email.utils
import re
import time
from collections.abc import Mapping

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?"
_UNITS_MS = {
    "ms": 1,
    "millisecond": 1,
    "s": 1000,
    "sec": 1000,
    "second": 1000,
    "m": 60_000,
    "min": 60_000,
    "minute": 60_000,
    "h": 3_600_000,
    "hour": 3_600_000,
}
_PART = re.compile(rf"({_NUMBER}) ?({'|'.join(_UNITS_MS)})s?(?![a-z])")
_DURATION = re.compile(
    rf'(?:(?:try again|retry) (?:in|after) |retrydelay"?: ?"?)(?P<parts>(?:{_PART.pattern} ?)+)'
)
_SECONDS_FIELD = re.compile(rf'"retry[_-]after(?:_seconds)?": ?"?({_NUMBER})')


def requested_ms(headers: Mapping[str, str], text: str) -> int | None:
    """The longest wait that the headers or the error's text, given in lower case, ask for."""
    waits = [_duration_ms(found["parts"]) for found in _DURATION.finditer(text)]
    waits += [float(seconds) * 1000 for seconds in _SECONDS_FIELD.findall(text)]
    in_headers = _header_ms(headers)
    if in_headers is not None:
        waits.append(in_headers)
    return round(max(waits)) if waits else None


def _duration_ms(text: str) -> float:
    """Reads "250ms", "1m2.5s" and "20 seconds"."""
    return sum(float(number) * _UNITS_MS[unit] for number, unit in _PART.findall(text))


def _header_ms(headers: Mapping[str, str]) -> float | None:
    precise = headers.get("retry-after-ms", "")
    if re.fullmatch(_NUMBER, precise):
        return float(precise)
    after = headers.get("retry-after", "")
    if re.fullmatch(_NUMBER, after):
        return float(after) * 1000
    try:
        date = email.utils.parsedate_to_datetime(after)
        return max(0, date.timestamp() - time.time()) * 1000
    except (ValueError, OverflowError):
        return None
