"""Tools as a model sees them: definitions made from the actions, and calls read back into actions."""

import functools
from collections.abc import Sequence
from typing import get_args

import msgspec

from eventflow.core.actions import Action, Invalid, ToolCall
from eventflow.models.values import Json, RawCall, read_arguments

_TOOLS: dict[str, type[Action]] = {
    tool.__struct_config__.tag: tool for tool in get_args(Action) if tool is not Invalid
}


def definitions(names: Sequence[str]) -> list[Json]:
    """Chat Completions definitions. They are shared between calls, and must not be changed."""
    return [{"type": "function", "function": _function(name)} for name in names]


def parse_call(call: RawCall, offered: Sequence[str]) -> ToolCall:
    """A call that cannot be run becomes `Invalid`, whose problem tells the model how to fix it."""
    try:
        action = _action(call, offered)
    except ValueError as error:
        action = Invalid(name=call.name[:80], problem=str(error))
    return ToolCall(id=call.id, action=action)


@functools.cache
def _function(name: str) -> Json:
    tool = _TOOLS[name]
    schema = msgspec.json.schema(tool)["$defs"][tool.__name__]
    fields = msgspec.structs.fields(tool)
    parameters = {
        "type": "object",
        "properties": {field.name: _plain(schema["properties"][field.name]) for field in fields},
        "required": [field.name for field in fields if field.required],
    }
    return {"name": name, "description": " ".join(schema["description"].split()), "parameters": parameters}


def _plain(schema: Json) -> Json:
    """Only the type: some services refuse unions, bounds or defaults, and every call is checked here."""
    schema = next(option for option in schema.get("anyOf", [schema]) if option.get("type") != "null")
    return {"type": "string", "enum": schema["enum"]} if "enum" in schema else {"type": schema["type"]}


def _action(call: RawCall, offered: Sequence[str]) -> Action:
    if call.name not in offered:
        cause = "is not available now" if call.name in _TOOLS else "does not exist"
        raise ValueError(f"The tool {call.name[:80]!r} {cause}. Call one of: {', '.join(offered)}.")
    parameters = _function(call.name)["parameters"]
    known = parameters["properties"]
    required = parameters["required"]
    usage = ", ".join(f"{key}{'' if key in required else '?'}: {_kind(known[key])}" for key in known)
    remedy = f"Nothing was run. Call {call.name} again with a JSON object of {usage}."
    try:
        given = read_arguments(call.arguments)
    except ValueError as error:
        raise ValueError(f"The arguments are not a valid JSON object ({error}). {remedy}") from None
    given = {key: value for key, value in given.items() if value is not None}
    if invented := [key[:40] for key in given if key not in known]:
        raise ValueError(f"Unknown argument: {', '.join(invented[:5])}. {remedy}")
    if missing := [key for key in required if key not in given]:
        raise ValueError(f"Missing argument: {', '.join(missing)}. {remedy}")
    try:
        return msgspec.convert(given, _TOOLS[call.name], strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{str(error).replace('$.', '')[-200:]}. {remedy}") from None


def _kind(schema: Json) -> str:
    return "|".join(schema["enum"]) if "enum" in schema else str(schema["type"])
