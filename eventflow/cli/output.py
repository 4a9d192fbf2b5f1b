"""How commands print: results on stdout, notices on stderr."""

import json
import os
import sys
from contextlib import suppress

import click

from eventflow.ui.escaping import printable


def print_result(text: str, data: object = None, *, as_json: bool = False) -> None:
    """Print `data` under --json, and otherwise `text` with its control characters escaped."""
    if as_json:
        print_json(data)
    else:
        click.echo(printable(text))


def print_json(data: object, *, one_line: bool = False) -> None:
    """For a command whose text is streamed, drawn or costly to make. `data` may hold structs."""
    import msgspec

    click.echo(json.dumps(data, indent=None if one_line else 2, default=msgspec.to_builtins))


def print_bytes(content: bytes) -> None:
    """For a patch or a CSV file that goes to a pipe or a file, where no byte may change."""
    click.echo(content, nl=False)


def print_notice(text: str) -> None:
    with suppress(OSError):  # With stderr gone, there is nowhere to say so.
        click.echo(printable(text), err=True)


def drop_unwritable_output() -> None:
    """Python tries failed writes again as it exits, and would then replace the exit status with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
