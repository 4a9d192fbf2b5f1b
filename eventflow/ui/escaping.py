"""Making untrusted text safe to print."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a model, a command or a file, with its control characters escaped."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def printable_value(value: object) -> object:
    """For all that a template prints. Markup is our own; a plain string may hold anything."""
    return printable(value) if type(value) is str else value
