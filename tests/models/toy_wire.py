"""A made-up wire format that shares no name with OpenAI's."""

from eventflow.models.values import TokenUsage

PATH = "/talk"
REQUIRED = ("model", "script_lines")
CAP_NAMES = ("word_limit",)


def headers(key):
    return {"X-Toy-Key": key}


def build(parameters, history, tools, *, streamed):
    return {**parameters, "script_lines": [message["content"] for message in history]}


def progress(line):
    return "writing" if b'"word"' in line else None


def read_event(parsed, event):
    parsed.begun = True
    parsed.message.setdefault("words", []).append(event.get("word", ""))
    if "bill" in event:
        parsed.usage = event["bill"]
        parsed.reason = "stop"


def assemble(parsed):
    parsed.message = {"content": "".join(parsed.message["words"])}


def read_usage(usage):
    return TokenUsage(input_tokens=usage.get("heard", 0), output_tokens=usage.get("said"))
