"""A language model's turn: build the prompt, log it, make one call, and log what came of it."""

import random
import time
from abc import abstractmethod
from collections.abc import Sequence

import msgspec

from eventflow.compute.secrets import redact, secret_in, without_secrets
from eventflow.compute.threads import in_thread
from eventflow.core import events as ev
from eventflow.core.actions import ChooseAnchor, Finish, Invalid, ToolCall
from eventflow.core.errors import EventflowError
from eventflow.core.model_failures import facts_of
from eventflow.core.options import Options, Team
from eventflow.core.values import Spend, Traits
from eventflow.models.client import ModelClient
from eventflow.models.prices import context_window
from eventflow.models.values import Failure, RawCall, Reply
from eventflow.researchers.interface import Researcher, TurnView
from eventflow.researchers.model.clients import model_clients, names_a_model
from eventflow.researchers.model.prompts import Prompt, Prompter
from eventflow.researchers.model.team import role_prompts
from eventflow.researchers.model.tools import definitions, parse_call

_CALL_TIMEOUT_S = 1_800
_LONGEST_BACKOFF_MS = 30_000


class ConversingResearcher(Researcher):
    """Builds and logs prompts, and logs replies. A subclass says how a prompt reaches the model."""

    def __init__(self, role_prompts: dict[str, str]) -> None:
        self._role_prompts = role_prompts
        self._prompter: Prompter | None = None
        # The seq and the messages of each conversation's latest prompt.
        self._sent: dict[tuple[str, str, ev.Purpose], tuple[int, list[bytes]]] = {}

    async def take_turn(self, turn: TurnView) -> None:
        if self._prompter is None:
            self._prompter = Prompter(turn.history, self._role_prompts)
        request = turn.request
        if request.model:
            await self._ask(turn, request.model, self._prompter.build(turn.state, turn.worker))
            return
        assert request.compaction is not None
        text = self._prompter.summarize_by_rule(turn.worker, request.compaction)
        turn.record(
            ev.PromptCompacted(worker=turn.worker.name, compaction=request.compaction, by="rule", text=text)
        )

    @abstractmethod
    def _estimate(self, turn: TurnView, model: str, input_tokens: int) -> Spend:
        """What a call probably cost, if its reply is never seen."""

    @abstractmethod
    async def _complete(self, turn: TurnView, model: str, prompt: Prompt) -> Reply | Failure:
        """Make one call."""

    async def _ask(self, turn: TurnView, model: str, prompt: Prompt) -> None:
        if prompt.chars > turn.request.limit_chars:
            turn.record(
                ev.ModelFailed(
                    worker=turn.worker.name,
                    role=turn.request.role,
                    model=model,
                    kind="overflow",
                    unsent_chars=prompt.chars,
                )
            )
            return
        facts = facts_of(turn.state, model)
        estimate = self._estimate(turn, model, round(prompt.chars / facts.chars_per_token))
        turn.record(self._store_prompt(turn, prompt, estimate))
        if turn.worker.phase != "thinking":
            return  # Logging the prompt triggered a stop rule.
        began = time.monotonic()
        result = await self._complete(turn, model, prompt)
        elapsed_ms = round((time.monotonic() - began) * 1000)
        if isinstance(result, Failure):
            turn.record(_failed(turn, model, result, elapsed_ms))
        else:
            turn.record(await _replied(turn, model, result, prompt, elapsed_ms))

    def _store_prompt(self, turn: TurnView, prompt: Prompt, estimate: Spend) -> ev.PromptSent:
        """The event lists only the messages that were added since the conversation's previous prompt."""
        conversation = (turn.worker.name, turn.request.role, turn.request.purpose)
        encoded = [message.encoded for message in prompt.messages]
        after, earlier = self._sent.get(conversation, (0, []))
        kept = len(earlier) if encoded[: len(earlier)] == earlier else 0
        self._sent[conversation] = (turn.state.seq + 1, encoded)
        tools, *messages = turn.history.blobs.put_many(
            [msgspec.json.encode(definitions(prompt.tools)), *encoded[kept:]]
        )
        return ev.PromptSent(
            worker=turn.worker.name,
            after=after if kept else None,
            kept=kept,
            messages=tuple(messages),
            tools=tools,
            chars=prompt.chars,
            fixed_chars=prompt.fixed_chars,
            estimate=estimate,
        )


class ModelResearcher(ConversingResearcher):
    traits = Traits(name="model", metered=True, converses=True)

    def __init__(self, clients: dict[str, ModelClient], role_prompts: dict[str, str]) -> None:
        super().__init__(role_prompts)
        self._clients = clients

    async def windows(self) -> dict[str, int]:
        found = {}
        for name, client in self._clients.items():
            if tokens := context_window(client.endpoint) or await client.listed_window():
                found[name] = tokens
        return found

    async def unreachable(self) -> str | None:
        for client in self._clients.values():
            if problem := await client.unreachable():
                return problem
        return None

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    def _estimate(self, turn: TurnView, model: str, input_tokens: int) -> Spend:
        return self._clients[model].estimate(input_tokens)

    async def _complete(self, turn: TurnView, model: str, prompt: Prompt) -> Reply | Failure:
        return await self._clients[model].complete(
            [message.body for message in prompt.messages],
            definitions(prompt.tools),
            quirks=facts_of(turn.state, model).quirks,
            timeout_s=_CALL_TIMEOUT_S,
        )


def model_for(options: Options, team: Team, run_key: str | None) -> Researcher | None:
    """With no `run_key` it will take no turn, and so needs no service."""
    clients = {} if run_key is None else model_clients(options, team, run_key)
    if not names_a_model(options):
        return None
    return ModelResearcher(clients, role_prompts(options.team, team))


def _failed(turn: TurnView, model: str, failure: Failure, elapsed_ms: int) -> ev.ModelFailed:
    wait_ms = 0
    if failure.guessed or failure.kind in ("transient", "empty", "quota", "refused", "usage_limit"):
        attempts = turn.worker.outage.attempts if turn.worker.outage else 0
        backoff_ms = min(500 * 2 ** min(attempts, 10), _LONGEST_BACKOFF_MS)
        wait_ms = max(failure.retry_after_ms or 0, round(backoff_ms * random.uniform(0.75, 1.25)))
    return ev.ModelFailed(
        worker=turn.worker.name,
        role=turn.request.role,
        model=model,
        kind=failure.kind,
        message=redact(failure.message),
        body=redact(failure.body),
        wait_ms=wait_ms,
        asked_to_wait=bool(failure.retry_after_ms),
        answered=failure.answered,
        guessed=failure.guessed,
        window_tokens=failure.window_tokens,
        quirk=failure.quirk,
        spend=failure.spend,
        elapsed_ms=elapsed_ms,
    )


async def _replied(
    turn: TurnView, model: str, reply: Reply, prompt: Prompt, elapsed_ms: int
) -> ev.ModelReplied:
    calls = tuple(_read_call(call, prompt.tools) for call in reply.calls)
    anchors = [call.action.anchor for call in calls if isinstance(call.action, ChooseAnchor | Finish)]
    located = await in_thread(_locate, turn, anchors[0]) if anchors and anchors[0] else None
    message = msgspec.json.encode(without_secrets(reply.message))
    return ev.ModelReplied(
        worker=turn.worker.name,
        purpose=turn.request.purpose,
        role=turn.request.role,
        model=model,
        message=turn.history.blobs.put(message),
        chars=len(message.decode()),
        text=redact(reply.text),
        calls=calls,
        finish=reply.finish,
        located=located,
        spend=reply.spend,
        usage=reply.usage,
        elapsed_ms=elapsed_ms,
        notice=reply.notice,
    )


def _locate(turn: TurnView, ref: str) -> ev.Anchor | None:
    """The core knows every stage, but any other moment has to be looked up in the log."""
    try:
        return turn.history.anchor(ref, turn.worker.name) if "event" in ref.lower() else None
    except EventflowError:
        return None


def _read_call(raw: RawCall, offered: Sequence[str]) -> ToolCall:
    """A call that holds a secret is refused. Redacting it would change it, and the log holds no secret."""
    call = parse_call(raw, offered)
    texts = [value for value in msgspec.structs.astuple(call.action) if isinstance(value, str)]
    if name := secret_in("\n".join(texts)):
        problem = (
            f"Nothing was run, as the call holds the secret in {name}. Never write it out; "
            f"if commands are given that variable, use ${name}."
        )
        return ToolCall(id=call.id, action=Invalid(name=redact(raw.name[:80]), problem=problem))
    return call
