"""`eventflow doctor`."""

import sys
from typing import Any

import click

from eventflow.cli import parameters as p
from eventflow.cli.defaults import CommandWithDefaults
from eventflow.cli.output import print_json, print_result


@click.command(cls=CommandWithDefaults)
@p.model_options
@p.option("--team", metavar="solo|lab|FILE", help="The team whose models to try.")
@p.compute_options
@p.json_option
def doctor(as_json: bool, **values: Any) -> None:
    """Check the sandbox, hardware, file system and model, and say how to fix each.

    With --model, it makes one small call to see that tools work. With --agent, it checks the agent's
    version, account and tools, and calls no model. Exits with 1 if a check fails.

    \b
    Example: eventflow doctor
    """
    import msgspec

    from eventflow.core.options import Options
    from eventflow.runtime.doctor import examine

    findings = []
    for finding in examine(p.plugins(), Options(**p.chosen(values))):
        findings.append(finding)
        if not as_json:
            print_result(f"{finding.status:8} {finding.name:12} {finding.message}")
    if as_json:
        print_json(msgspec.to_builtins(findings))
    failed = any(finding.status == "failed" for finding in findings)
    sys.exit(1 if failed else 0)


COMMANDS: list[click.Command] = [doctor]
