"""The effect of a turn: asking a model, the baseline researcher or a rule, and recording the answer."""

import json
import random
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from eventflow.tables.baseline.researcher import propose
from eventflow.models.values import Failure, RawCall, Reply
from eventflow.researchers.model.prompts import Prompt, Prompter
from eventflow.researchers.model.team import role_prompts
from eventflow.researchers.model.tools import definitions, parse_call
from eventflow.compute.secrets import redact, secret_in
from eventflow.compute.threads import in_thread
from eventflow.core import events as ev
from eventflow.core.actions import Action, Bash, ChooseAnchor, Invalid, Submit, ToolCall
from eventflow.core.budget import time_left_ms
from eventflow.core.errors import EventflowError
from eventflow.core.options import DEFAULT_TIME_MS
from eventflow.core.scheduling import share
from eventflow.core.state import ModelMemory, Worker
from eventflow.core.trials import Proposal, Situation
from eventflow.runtime.controller import Controller
from eventflow.runtime.setup import Equipment, without_secrets

_CALL_TIMEOUT_S = 1_800
_LONGEST_BACKOFF_MS = 30_000
_FLOOR_SUMMARY = "The task's baseline, untouched"


class Researchers:
    def __init__(self, controller: Controller, equipment: Equipment) -> None:
        self._controller, self._equipment = controller, equipment
        self._state, self._history = controller.state, controller.history
        setup = equipment.setup
        self._prompter = Prompter(self._history, role_prompts(setup.options.team, setup.team))
        self._sent: dict[tuple[str, str], tuple[int, list[bytes]]] = {}

    async def turn(self, worker: Worker) -> None:
        turn, record = worker.turn, self._controller.record
        assert turn is not None
        if turn.model:
            await self._ask(worker, turn, turn.model)
        elif turn.fold:
            text = self._prompter.fold_by_rule(worker, turn.fold)
            record(ev.MemoryFolded(worker=worker.name, fold=turn.fold, by="rule", text=text))
        else:
            proposal = self._floor(turn) if turn.role == "floor" else self._baseline(worker, turn)
            calls = [
                ToolCall(id=f"{worker.turn_seq}.{n}", action=one) for n, one in enumerate(proposal.actions)
            ]
            record(
                ev.StepProposed(
                    worker=worker.name,
                    calls=tuple(calls),
                    idea=proposal.idea,
                    short_of_time=proposal.short_of_time,
                )
            )

    def _floor(self, turn: ev.TurnRequested) -> Proposal:
        command = self._state.task.baseline
        tried = any(trial.status != "interrupted" for trial in self._state.trials)
        if tried or command is None or turn.purpose != "act":
            return Proposal()
        actions: tuple[Action, ...] = (Bash(command=command), Submit(summary=_FLOOR_SUMMARY, command=command))
        return Proposal(actions=actions, idea="floor")

    def _baseline(self, worker: Worker, turn: ev.TurnRequested) -> Proposal:
        state, left_ms = self._state, time_left_ms(self._state)
        situation = Situation(
            purpose="anchor" if turn.purpose == "anchor" else "act",
            branch=worker.branch,
            direction=state.task.direction,
            trials=tuple(state.trials),
            time_left_ms=max(DEFAULT_TIME_MS - state.clock_ms, 0) if left_ms is None else left_ms,
            cpus=max(share(state, worker)[0], 1),
            seed=state.options.seed,
        )
        return propose(self._columns, situation)

    @cached_property
    def _columns(self) -> dict[str, Any]:
        return dict(json.loads((self._equipment.task.root / "data" / "columns.json").read_bytes()))

    async def _ask(self, worker: Worker, turn: ev.TurnRequested, model: str) -> None:
        record, client = self._controller.record, self._equipment.clients[model]
        known, prompt = (
            self._state.models.get(model, ModelMemory()),
            self._prompter.build(self._state, worker),
        )
        if prompt.chars > turn.limit_chars:
            record(
                ev.ModelFailed(
                    worker=worker.name,
                    role=turn.role,
                    model=model,
                    kind="overflow",
                    unsent_chars=prompt.chars,
                )
            )
            return
        record(self._store_prompt(worker, turn, prompt, round(prompt.chars / known.chars_per_token)))
        if worker.phase != "thinking":
            return  # A stop rule took hold as the request was logged.
        began = time.monotonic()
        result = await client.complete(
            [message.body for message in prompt.messages],
            definitions(prompt.tools),
            quirks=known.quirks,
            timeout_s=_CALL_TIMEOUT_S,
        )
        elapsed_ms = round((time.monotonic() - began) * 1000)
        if isinstance(result, Failure):
            record(self._failed(worker, turn, model, result, elapsed_ms))
        else:
            record(await self._replied(worker, turn, model, result, prompt, elapsed_ms))

    def _store_prompt(
        self, worker: Worker, turn: ev.TurnRequested, prompt: Prompt, tokens: int
    ) -> ev.PromptSent:
        """Only the messages that follow the conversation's previous prompt are named anew."""
        key, encoded = (worker.name, f"{turn.role} {turn.purpose}"), [one.encoded for one in prompt.messages]
        after, earlier = self._sent.get(key, (0, []))
        kept = len(earlier) if encoded[: len(earlier)] == earlier else 0
        self._sent[key] = (self._state.seq + 1, encoded)
        tools, *messages = self._history.blobs.put_many(
            [msgspec.json.encode(definitions(prompt.tools)), *encoded[kept:]]
        )
        return ev.PromptSent(
            worker=worker.name,
            after=after if kept else None,
            kept=kept,
            messages=tuple(messages),
            tools=tools,
            chars=prompt.chars,
            fixed_chars=prompt.fixed_chars,
            estimate=self._equipment.clients[turn.model or ""].estimate(tokens),
        )

    def _failed(
        self, worker: Worker, turn: ev.TurnRequested, model: str, failure: Failure, elapsed_ms: int
    ) -> ev.ModelFailed:
        backoff_ms = min(500 * 2 ** min(worker.failed_attempts, 10), _LONGEST_BACKOFF_MS)
        wait_ms = max(failure.retry_after_ms or 0, round(backoff_ms * random.uniform(0.75, 1.25)))
        waits = failure.guessed or failure.kind in ("transient", "empty", "quota", "refused")
        return ev.ModelFailed(
            worker=worker.name,
            role=turn.role,
            model=model,
            kind=failure.kind,
            message=redact(failure.message),
            body=redact(failure.body),
            wait_ms=wait_ms if waits else 0,
            asked_to_wait=bool(failure.retry_after_ms),
            answered=failure.answered,
            guessed=failure.guessed,
            window_tokens=failure.window_tokens,
            quirk=failure.quirk,
            spend=failure.spend,
            elapsed_ms=elapsed_ms,
        )

    async def _replied(
        self,
        worker: Worker,
        turn: ev.TurnRequested,
        model: str,
        reply: Reply,
        prompt: Prompt,
        elapsed_ms: int,
    ) -> ev.ModelReplied:
        calls = tuple(_read_call(call, prompt.tools) for call in reply.calls)
        choice = next((call.action for call in calls if isinstance(call.action, ChooseAnchor)), None)
        located = await in_thread(self._locate, choice.anchor, worker.name) if choice else None
        message = msgspec.json.encode(without_secrets(reply.message))
        return ev.ModelReplied(
            worker=worker.name,
            purpose=turn.purpose,
            role=turn.role,
            model=model,
            message=self._history.blobs.put(message),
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

    def _locate(self, ref: str, worker: str) -> ev.Anchor | None:
        """The core knows every stage, but any other moment has to be looked up in the log."""
        try:
            return self._history.anchor(ref, worker) if "event" in ref.lower() else None
        except EventflowError:
            return None


def _read_call(raw: RawCall, offered: Sequence[str]) -> ToolCall:
    """A call is run as it was written or not at all, and the log holds no secret."""
    call = parse_call(raw, offered)
    texts = [value for value in msgspec.structs.astuple(call.action) if isinstance(value, str)]
    if name := secret_in("\n".join(texts)):
        problem = (
            f"Nothing was run, as the call holds the secret in {name}. Never write it out; "
            f"if commands are given that variable, use ${name}."
        )
        return ToolCall(id=call.id, action=Invalid(name=redact(raw.name[:80]), problem=problem))
    return call
