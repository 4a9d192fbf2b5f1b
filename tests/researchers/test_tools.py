import json
from typing import get_args

import pytest

from eventflow.core.actions import Action, Bash, Invalid, Job, WriteFile
from eventflow.models.client import RawCall
from eventflow.researchers.model.tools import definitions, parse_call

NAMES = [tool.__struct_config__.tag for tool in get_args(Action) if tool is not Invalid]


def test_definitions_are_small_and_plain():
    text = json.dumps(definitions(NAMES), separators=(",", ":"))
    assert len(text) < 4200
    assert not [word for word in ("anyOf", "$ref", '"title"', '"tool"', "null", "\\n") if word in text]


def test_a_definition_follows_its_action():
    [job] = definitions(["job"])
    assert job["function"]["description"] == Job.__doc__
    assert job["function"]["parameters"] == {
        "type": "object",
        "properties": {
            "id": {"type": "integer"},
            "action": {"type": "string", "enum": ["stop", "tail", "wait"]},
        },
        "required": ["id", "action"],
    }


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("bash", '{"command": "ls"}', Bash(command="ls")),
        ("bash", {"command": "ls \udcff"}, Bash(command="ls \ufffd")),
        ("bash", '{"command": "30", "timeout": "30", "cpus": 2.0}', Bash(command="30", timeout=30, cpus=2)),
        ("bash", '{"command": "ls", "timeout": null, "background": null}', Bash(command="ls")),
        ("bash", '{"command": "ls", "background": "true"}', Bash(command="ls", background=True)),
        ("write_file", '{"path": "null", "content": ""}', WriteFile(path="null", content="")),
    ],
)
def test_a_clear_call_is_understood(name, arguments, action):
    call = parse_call(RawCall("a", name, arguments), NAMES)
    assert (call.id, call.action) == ("a", action)


@pytest.mark.parametrize(
    ("name", "arguments", "problem"),
    [
        ("python", "{}", "does not exist. Call one of: bash, job."),
        ("invalid", '{"name": "x", "problem": "y"}', "does not exist"),
        ("submit", '{"summary": "x"}', "not available now"),
        ("bash", '{"command": "ls', "not a valid JSON object"),
        ("bash", '["ls"]', "not a valid JSON object"),
        ("bash", 7, "not a valid JSON object"),
        ("bash", '{"command": "\\ud800"}', "not a valid JSON object"),
        pytest.param("bash", '{"command": ' + "[" * 100_000, "not a valid JSON object", id="deep"),
        ("bash", "", "Missing argument: command"),
        ("bash", '{"command": null}', "Missing argument: command"),
        ("bash", '{"cmd": "ls"}', "Unknown argument: cmd. Nothing was run. Call bash again with"),
        ("bash", '{"command": "ls", "tool": "job"}', "Unknown argument: tool"),
        ("bash", '{"command": ["ls"]}', "got `array` - at `command`"),
        ("bash", '{"command": "ls", "timeout": "nan"}', "`timeout`"),
        ("bash", '{"command": "ls", "timeout": -1}', "`timeout`"),
        ("job", '{"id": 1, "action": "kill"}', "action: stop|tail|wait"),
    ],
)
def test_an_unclear_call_is_answered_with_how_to_mend_it(name, arguments, problem):
    action = parse_call(RawCall("a", name, arguments), ["bash", "job"]).action
    assert isinstance(action, Invalid) and action.name == name and problem in action.problem
