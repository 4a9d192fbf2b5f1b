"""Bringing an agent up to date with a prompt.

The engine builds the same prompts as for a model, and logs them. While each only adds to the one before, the
running agent is told just what is new. Any other prompt needs a new conversation, which gets the earlier
steps as text.
"""

import json

from eventflow.agents.interface import Account, AgentReply, Brief
from eventflow.agents.program import Program
from eventflow.agents.session import Session
from eventflow.models.values import Failure, Json, is_object
from eventflow.researchers.model.prompts import Prompt

# Both agents cut a longer tool result, and Claude Code points to a file that the model cannot read.
_LONGEST_RESULT_BYTES = 29_000
_REPLY_TIMEOUT_S = 1_800
_EARLIER_STEPS = (
    "# Your steps so far\n"
    "This conversation is new, so here is the record of them. Go on from the last, with real tool calls."
)


class Conversation:
    def __init__(self, program: Program, account: Account, brief: Brief, prompt: Prompt) -> None:
        self._brief = brief
        self._heard = prompt
        self._went_on = False  # The agent has answered the latest reply's calls by itself.
        self._in_step = True  # Its model has heard all that the log says it has.
        self.session = Session(program, account, brief, _opening([one.body for one in prompt.messages[1:]]))

    def go_on(self, brief: Brief, prompt: Prompt) -> bool:
        """Tell the agent what the prompt adds. False if that takes a new conversation."""
        known = len(self._heard.messages)
        added = [message.body for message in prompt.messages[known + 1 :]]  # The first is its own reply.
        if brief != self._brief or prompt.messages[:known] != self._heard.messages or not added:
            return False
        if self.session.spent or not (self._in_step or self._went_on):
            return False
        answers = {one["tool_call_id"]: one["content"] for one in added if one["role"] == "tool"}
        notes = [one["content"] for one in added if one["role"] == "user"]
        if answers:
            # The agent takes no message while it waits for a tool, so notes follow the last answer.
            last = next(reversed(answers))
            answers[last] = "\n\n".join([answers[last], *notes])
            self.session.answer({call_id: _fitted(text) for call_id, text in answers.items()})
        else:
            self.session.say("\n\n".join(notes))
        self._heard = prompt
        return True

    async def next_outcome(self) -> AgentReply | Failure:
        outcome = await self.session.next_outcome(_REPLY_TIMEOUT_S)
        if self.session.server.uncollected:
            self._in_step = False
        if isinstance(outcome, AgentReply):
            ours = self._heard.tools
            held = [call for call in outcome.calls if call.name in ours and is_object(call.arguments)]
            self._went_on = bool(outcome.calls) and not held
        return outcome


def _opening(messages: list[Json]) -> str:
    briefing, *steps = messages
    if not steps:
        return str(briefing["content"])
    return "\n\n".join([briefing["content"], _EARLIER_STEPS, *map(_as_text, steps)])


def _as_text(message: Json) -> str:
    if message["role"] == "tool":
        return f"<result>\n{message['content']}\n</result>"
    if message["role"] == "user":
        return str(message["content"])
    parts = [f"You said: {message['content']}"] if message.get("content") else []
    for call in message.get("tool_calls", ()):
        parts.append(
            f"You called {json.dumps(call['function']['name'])} with {call['function']['arguments']}"
        )
    return "\n".join(parts)


def _fitted(text: str) -> str:
    data = text.encode()
    if len(data) <= _LONGEST_RESULT_BYTES:
        return text
    half = _LONGEST_RESULT_BYTES // 2
    head = data[:half].decode(errors="ignore")
    tail = data[-half:].decode(errors="ignore")
    return f"{head}\n[... {len(data) - 2 * half:,} bytes cut ...]\n{tail}"
