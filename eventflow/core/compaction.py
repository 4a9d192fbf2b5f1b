"""How large a prompt may be, and which of a conversation's records are summarized to keep it so.

Sizes are in characters. Each reply's token count corrects the rate at which they convert.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from eventflow.core import events as ev
from eventflow.core.conversation import NOTE_CHARS, Summary, Thread
from eventflow.core.model_failures import facts_of, window_tokens

if TYPE_CHECKING:
    from eventflow.core.state import RunState

_UNKNOWN_WINDOW_TOKENS = 128_000
_MAX_PROMPT_TOKENS = 80_000  # However large the window: each call pays for the whole prompt.
_MAX_REPLY_TOKENS = 16_000
_MAX_SUMMARY_CHARS = 6_000


def limit_chars(state: RunState, model: str) -> int:
    facts = facts_of(state, model)
    window = window_tokens(state, model) or _UNKNOWN_WINDOW_TOKENS
    reply_tokens = min(window // 4, _MAX_REPLY_TOKENS)
    limit = round(min(window - reply_tokens, _MAX_PROMPT_TOKENS) * facts.chars_per_token)
    return min(limit, facts.cap_chars or limit)


def plan_compaction(thread: Thread, limit: int) -> ev.Compaction | None:
    """Compact seldom and deeply: the prompt's prefix, and so the service's cache, lasts until the next."""
    room = max(limit - thread.fixed_chars, 0)
    summary_limit = min(max(room // 12, 200), _MAX_SUMMARY_CHARS)
    summarized = sum(summary.chars for summary in thread.summaries)
    mergeable = len(thread.summaries) > 1
    if mergeable and summarized > min(room // 4, 4 * _MAX_SUMMARY_CHARS):
        return ev.Compaction(summaries=max(len(thread.summaries) - 1, 2), limit_chars=summary_limit)
    recent = sum(exchange.chars for exchange in thread.exchanges)
    waiting = sum(note.chars for note in thread.notes)
    if not thread.must_compact and summarized + recent + waiting <= room * 0.9:
        return None
    count = 0
    # The latest exchange stays if anything else can go: the model has not yet seen its results.
    while count < len(thread.exchanges) - 1 and (count == 0 or recent > room // 4):
        recent -= thread.exchanges[count].chars
        count += 1
    if count or (thread.must_compact and thread.exchanges):
        return ev.Compaction(exchanges=count or 1, limit_chars=summary_limit)
    if thread.must_compact and mergeable:
        return ev.Compaction(summaries=len(thread.summaries), limit_chars=summary_limit)
    return None


def on_prompt_compacted(state: RunState, event: ev.PromptCompacted) -> None:
    worker = state.worker_of(event)
    thread = worker.thread
    chars = len(event.text) + NOTE_CHARS // 4
    if count := event.compaction.exchanges:
        first_seq = thread.exchanges[0].seqs[0]
        last_seq = thread.exchanges[count - 1].seqs[-1]
        summary = Summary(seq=state.seq, first_seq=first_seq, last_seq=last_seq, tier=1, chars=chars)
        thread.summaries.append(summary)
        del thread.exchanges[:count]
    else:
        merged = thread.summaries[: event.compaction.summaries]
        summary = Summary(
            seq=state.seq,
            first_seq=merged[0].first_seq,
            last_seq=merged[-1].last_seq,
            tier=max(old.tier for old in merged) + 1,
            chars=chars,
        )
        thread.summaries[: len(merged)] = [summary]
    if worker.turn:
        worker.turn.summary = None
    thread.must_compact = False
    thread.refused_chars = None
    thread.briefed_seq = state.seq
