import re

import pytest

from eventflow.cli.main import main
from schemas.generate import ROOT, generated
from tests.harness import cli


def sections(*command):
    """The commands or flags under each heading of --help."""
    blocks = re.findall(r"^(\w[\w ]+):\n((?:  .*\n)+)", cli(*command, "--help").stdout, re.M)
    return {title: re.findall(r"^  (?:-\w, )?(\S+)", rows, re.M) for title, rows in blocks}


def test_every_command_is_listed_once_under_a_job():
    jobs = sections()
    del jobs["Options"]
    assert "Other commands" not in jobs, "add the command to COMMANDS_BY_JOB"
    assert sorted(name for names in jobs.values() for name in names) == sorted(main.commands)


@pytest.mark.parametrize("command", ["run", "resume", "suite", "doctor", "reproduce"])
def test_every_option_is_listed_once_and_by_job(command):
    jobs = sections(command)
    flags = [one.opts[-1] for one in main.commands[command].params if one.param_type_name == "option"]
    assert sorted(flag for listed in jobs.values() for flag in listed) == sorted([*flags, "--help"])
    assert "--sandbox" in jobs["Hardware and sandbox"]
    assert "--json" in jobs["Options"]


def test_no_help_shows_a_range():
    assert re.findall(r".*x[<>]=.*", generated()[ROOT / "docs" / "cli.md"]) == []


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--max-calls=0", "0 is too small. Give 1 or more."),
        ("--workers=2000", "2000 is too large. Give at most 1,024."),
        ("--patience=1.5", "'1.5' is not a whole number."),
    ],
)
def test_a_bound_is_named_to_the_user_who_passes_it(flag, message):
    assert message in cli("run", "concrete", flag, code=2).stderr
