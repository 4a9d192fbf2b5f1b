"""Prompts, as a function of the log and today's templates.

Between two compactions a conversation is only appended to, so that services can cache its prefix.
"""

from typing import Any, NamedTuple

import msgspec

from eventflow.core import convergence, findings, lines, noise
from eventflow.core import events as ev
from eventflow.core.branches import Branch
from eventflow.core.budget import budget_left
from eventflow.core.conversation import Exchange, Summary
from eventflow.core.state import RunState, Worker
from eventflow.core.units import clip
from eventflow.researchers.model import excerpts
from eventflow.researchers.model.rendering import digest, notebook, phrase, render, tell, workspace_map
from eventflow.researchers.model.tools import definitions
from eventflow.store.history import History

_NOTABLE_PACKAGES = (
    "numpy", "scipy", "pandas", "polars", "scikit-learn", "lightgbm", "xgboost", "catboost", "torch",
    "torchvision", "timm", "transformers", "jax", "tensorflow", "numba", "pillow", "matplotlib",
)  # fmt: skip
_CONTENT_OVERHEAD_CHARS = 120
_LONGEST_QUOTE_CHARS = 12_000


class Message(NamedTuple):
    body: dict[str, Any]
    encoded: bytes
    chars: int


class Prompt(NamedTuple):
    messages: list[Message]
    tools: tuple[str, ...]
    fixed_chars: int
    chars: int


class _Conversation(NamedTuple):
    briefed_seq: int
    opening: list[Message]
    steps: dict[int, list[Message]]


def _message(body: dict[str, Any]) -> Message:
    encoded = msgspec.json.encode(body)
    return Message(body, encoded, len(encoded.decode()))


def _text_message(role: str, content: str) -> Message:
    return _message({"role": role, "content": content})


def _chars(messages: list[Message]) -> int:
    return sum(message.chars for message in messages)


class Prompter:
    """Builds the prompt of a worker's open turn. `role_prompts` holds the text of each role."""

    def __init__(self, history: History, role_prompts: dict[str, str]) -> None:
        self._history = history
        self._role_prompts = role_prompts
        self._conversations: dict[tuple[str, int], _Conversation] = {}

    def build(self, state: RunState, worker: Worker) -> Prompt:
        """A prompt over the turn's limit is built again tersely. If it still is, the core must compact."""
        assert worker.turn is not None
        turn = worker.turn.request
        build = self._acting if turn.purpose == "act" else self._reflecting
        prompt = build(state, worker, turn, terse=False)
        if prompt.chars > turn.limit_chars:
            return build(state, worker, turn, terse=True)
        return prompt

    def summarize_by_rule(self, worker: Worker, compaction: ev.Compaction) -> str:
        return self._records(worker, compaction, compaction.limit_chars)

    def _acting(self, state: RunState, worker: Worker, turn: ev.TurnRequested, *, terse: bool) -> Prompt:
        thread = worker.thread
        key = (worker.name, len(worker.threads))
        tools = state.setup.team.roles[turn.role].tools
        conversation = self._conversations.get(key)
        if terse or conversation is None or conversation.briefed_seq != thread.briefed_seq:
            opening = [
                self._system(state, worker, turn),
                _text_message("user", self._briefing(state, worker, turn, terse)),
            ]
            conversation = _Conversation(thread.briefed_seq, opening, {})
            self._conversations[key] = conversation
        tool_chars = len(msgspec.json.encode(definitions(tools)))
        room = turn.limit_chars - tool_chars - _chars(conversation.opening)
        step_limit_chars = max(room // (4 if terse else 2), 400)
        messages = list(conversation.opening)
        for step in thread.exchanges:
            if step.seqs[0] not in conversation.steps:
                conversation.steps[step.seqs[0]] = self._step(step, step_limit_chars)
            messages += conversation.steps[step.seqs[0]]
        fixed_chars = (
            tool_chars + _chars(conversation.opening) - sum(summary.chars for summary in thread.summaries)
        )
        return Prompt(messages, tools, fixed_chars, tool_chars + _chars(messages))

    def _reflecting(self, state: RunState, worker: Worker, turn: ev.TurnRequested, *, terse: bool) -> Prompt:
        """A compaction or an anchor question. Steps are plain text, as their tools are not offered."""
        tools = () if turn.compaction else ("choose_anchor",)
        system = self._system(state, worker, turn)
        briefing = self._briefing(state, worker, turn, terse)
        fixed_chars = (
            len(msgspec.json.encode(definitions(tools)))
            + system.chars
            + _text_message("user", briefing).chars
        )
        # Half is left over, because escaping can lengthen a text.
        room = max(turn.limit_chars - fixed_chars - _CONTENT_OVERHEAD_CHARS, 0) // (8 if terse else 2)
        if turn.compaction:
            records = f"# Records to summarize\n{self._records(worker, turn.compaction, room)}"
        else:
            records = self._latest_work(worker, min(room, 12_000))
        question = _text_message("user", f"{briefing}\n\n{records}")
        chars = fixed_chars + question.chars - _text_message("user", briefing).chars
        return Prompt([system, question], tools, fixed_chars, chars)

    def _latest_work(self, worker: Worker, limit_chars: int) -> str:
        """The notebook, and the last steps of the branch that has ended. The briefing has its lesson."""
        latest: list[list[int]] = []
        for step in worker.thread.exchanges[-6:]:
            event = self._history.event(step.seqs[0])
            if isinstance(event, ev.BranchOpened):
                latest.clear()
            elif [call.action.tool for call in getattr(event, "calls", ())] != ["finish"]:
                latest.append(step.seqs)
        parts = {
            "Notebook": notebook(self._history, worker.workspace.tree, limit_chars // 2),
            "Latest steps": digest(self._history, latest, limit_chars // 2),
        }
        return "\n\n".join(f"# {title}\n{text}" for title, text in parts.items() if text)

    def _records(self, worker: Worker, compaction: ev.Compaction, limit_chars: int) -> str:
        thread = worker.thread
        if compaction.exchanges:
            return digest(
                self._history, [step.seqs for step in thread.exchanges[: compaction.exchanges]], limit_chars
            )
        merged = self._summaries(thread.summaries[: compaction.summaries])
        return clip("\n".join(clip(text, limit_chars // len(merged)) for _, text in merged), limit_chars)

    def _summaries(self, summaries: list[Summary]) -> list[tuple[Summary, str]]:
        events = [(summary, self._history.event(summary.seq)) for summary in summaries]
        return [(summary, event.text) for summary, event in events if isinstance(event, ev.PromptCompacted)]

    def _step(self, step: Exchange, limit_chars: int) -> list[Message]:
        history = self._history
        first, *answers = step.seqs
        reply = history.event(first)
        if not isinstance(reply, ev.ModelReplied):
            text = tell(history, first)
            return [
                _text_message(
                    "user",
                    text if isinstance(reply, ev.Steered | ev.StagesWithdrawn) else clip(text, limit_chars),
                )
            ]
        messages = [_message(msgspec.json.decode(history.blobs.get(reply.message)))]
        for seq in answers:
            answer = history.event(seq)
            assert isinstance(answer, ev.ToolAnswered)
            text = clip(tell(history, seq), max(limit_chars // len(answers), 200))
            if seq == answers[-1]:
                text += "\n" + phrase("budget_line", answer.budget_left)
                if answer.stalled:
                    text += "\n" + phrase("stalled")
            messages.append(_message({"role": "tool", "tool_call_id": answer.call_id, "content": text}))
        if not answers:
            messages.append(_text_message("user", tell(history, first)))
        return messages

    def _system(self, state: RunState, worker: Worker, turn: ev.TurnRequested) -> Message:
        setup = state.setup
        team = state.setup.team
        role = team.roles[turn.role]
        packages = setup.environment.packages
        others = {name: other for name, other in team.roles.items() if name != turn.role}
        text = render(
            "system.md",
            task=state.task,
            repeats=noise.repeats(state),
            purpose=turn.purpose,
            compaction=turn.compaction,
            prompt=self._role_prompts[turn.role],
            role=role,
            specialists=others if "delegate" in role.tools else {},
            pool=state.pool(worker.name),
            workers=1 if worker.workspace.slot else state.options.workers,
            memory_bytes=state.options.memory_bytes or setup.environment.memory_bytes,
            environment=setup.environment,
            network=state.options.network,
            mounts=state.options.mounts,
            lacking=convergence.lacking(state),
            stalled=lines.is_stalled(state, worker),
            way_out=lines.way_out(state, worker),
            parallel=state.options.workers > 1,
            time_ms=state.options.time_ms,
            command_timeout_ms=state.policy.command_timeout_ms,
            packages=[f"{name} {packages[name]}" for name in _NOTABLE_PACKAGES if name in packages],
        )
        return _text_message("system", text)

    def _briefing(self, state: RunState, worker: Worker, turn: ev.TurnRequested, squeezed: bool) -> str:
        terse = squeezed or turn.purpose == "fold"
        # The lists shrink with the window, so that they never crowd out the steps.
        most = 8 if turn.purpose == "anchor" else 5
        count = 1 if terse else min(max(turn.limit_chars // 16_000, 2), most)
        others = _notable_branches(state, worker, count)
        tools = state.setup.team.roles[turn.role].tools if turn.purpose == "act" else ()
        noted = findings.noted(state)
        shown = _latest_that_fit(noted, turn.limit_chars // (40 if terse else 10))
        quotes = self._quotes(state, worker, turn.limit_chars) if "read_file" in tools and not terse else {}
        return render(
            "briefing.md",
            findings=shown,
            older_findings=noted[: len(noted) - len(shown)],
            lesson_of=lambda branch: findings.lesson_of(state, branch),
            quotes=quotes,
            worker=worker,
            noise_is_current=not state.best or noise.measured_near(state, state.best.score),
            state=state,
            tools=tools,
            steering=state.steering,
            squeezed=squeezed,
            count=count,
            noise=noise.is_noisy(state) and noise.std_dev(state),
            deterministic=noise.is_deterministic(state),
            data=[name for name in state.setup.fingerprints if name.startswith("data/")],
            left=budget_left(state),
            best=state.best,
            floor=state.floor,
            others=[one for one in others if one.rejected or not one.best or one.best != state.floor_number],
            unlisted=len(state.branches) - 1 - len(others),
            branch=state.branch(worker),
            lineage=state.lineage(worker.stage)[-2 * count :],
            brief=60 if terse else 240,
            files=None if turn.compaction else workspace_map(self._history, worker.workspace.tree, 8 * count),
            jobs=state.commands_of(worker),
            summaries=[] if turn.compaction else self._summaries(worker.thread.summaries),
            assignment=worker.thread.assignment,
        )

    def _quotes(self, state: RunState, worker: Worker, limit_chars: int) -> dict[str, str]:
        """Texts that the researcher would otherwise spend calls on, by their headings."""
        history = self._history
        tree = worker.workspace.tree
        share = min(limit_chars // 16, _LONGEST_QUOTE_CHARS)
        branch = state.branch(worker)
        numbers = (branch.opened.anchor.stage, branch.opened.second_parent)
        parents = [stage for number in numbers if (stage := state.stage(number))]
        quotes = {}
        if len(parents) == 2 and branch.best is None:
            base = excerpts.common_ancestor(state, parents)
            since = f"stage {base.number}" if base else "the start"
            for parent in parents:
                heading = f"What stage {parent.number} changed since {since}"
                quotes[heading] = excerpts.changes(history, state, base, parent, share)
        if len(worker.threads) == 1:  # A specialist reads the pages that its role names.
            quotes["The notebook"] = notebook(history, tree, share // 2)
        if not worker.thread.exchanges:
            floor = state.floor
            if floor and floor.number == worker.stage and state.traits[floor.researcher].starting_point:
                quotes[f"What stage {floor.number} printed"] = excerpts.floor_output(
                    history, floor, share // 6
                )
            quotes |= excerpts.small_files(history, state, tree, share)
        return {heading: text for heading, text in quotes.items() if text}


def _latest_that_fit(noted: list[findings.Finding], limit_chars: int) -> list[findings.Finding]:
    shown = []
    for finding in reversed(noted):
        limit_chars -= len(finding.topic) + len(finding.text)
        if limit_chars < 0:
            break
        shown.append(finding)
    return shown[::-1]


def _notable_branches(state: RunState, worker: Worker, count: int) -> list[Branch]:
    """The best and the latest, and always the one just left and those that are being combined."""
    others = [branch for branch in state.branches if branch.opened.branch != worker.branch]
    heads = state.ranked([stage for branch in others if (stage := state.stage(branch.best))])
    own = [branch for branch in others if branch.opened.worker == worker.name]
    best = {stage.branch for stage in heads[:count]}
    latest = {branch.opened.branch for branch in others[-count:] + own[-1:]}
    opened = state.branch(worker).opened
    combined = (opened.anchor.stage, opened.second_parent) if opened.second_parent else ()
    parents = {stage.branch for number in combined if (stage := state.stage(number))}
    return [state.branches[number - 1] for number in sorted(best | latest | parents)]
