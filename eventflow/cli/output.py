"""How commands print: results on stdout, notices on stderr."""

import json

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
    click.echo(printable(text), err=True)
