"""Putting a history's roles in an order that strict chat templates accept.

Mistral's templates skip tool calls and their results, and want what is left to alternate between the user
and the assistant, starting with the user. Its API also wants the user or a tool to speak last.

Nothing here looks ahead of the model's next reply, so a prompt that was answered stays a prefix of the
next one, and the service's cache holds.
"""

from eventflow.models.values import Json, text_in

_RESULTS_SEEN = {"role": "assistant", "content": "(I have read the results.)"}
_GO_ON = {"role": "user", "content": "Go on."}


def alternating(messages: list[Json]) -> list[Json]:
    history: list[Json] = []
    for message in messages:
        last_role = history[-1]["role"] if history else None
        role = message["role"]
        if role == "system" and last_role not in (None, "system"):
            role = "user"  # Services move a late system message, or refuse it.
            message = {**message, "role": role}
        if role == last_role and role in ("system", "user"):
            joined = f"{text_in(history[-1]['content'])}\n\n{text_in(message['content'])}"
            history[-1] = {"role": role, "content": joined}
            continue
        if role == "user" and last_role == "tool":
            history.append(_RESULTS_SEEN)
        elif role == "assistant" and last_role not in ("user", "tool"):
            history.append(_GO_ON)
        history.append(message)
    if history and history[-1]["role"] in ("system", "assistant"):
        history.append(_GO_ON)
    return history


def one_call_each(messages: list[Json]) -> list[Json]:
    """Give each of a turn's calls a turn of its own, just before its result, as Llama 3's template wants."""
    history: list[Json] = []
    later: dict[str, Json] = {}
    for message in messages:
        calls = message.get("tool_calls") or []
        if len(calls) > 1:
            later = {call["id"]: call for call in calls[1:]}
            message = {**message, "tool_calls": calls[:1]}
        elif call := later.pop(message.get("tool_call_id", ""), None):
            history.append({"role": "assistant", "content": None, "tool_calls": [call]})
        history.append(message)
    return history
