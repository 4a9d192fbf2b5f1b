"""Bounded prompts for an unbounded run."""

import json

import pytest

from eventflow.core import events as ev
from eventflow.store.history import History
from tests.endpoint import Scripted, call, error, offered, say, text_of
from tests.harness import answer, assert_sound, cli, events_of, playing, research, toy_task, with_model
from tests.long_run import long_run


def test_a_long_run_in_a_small_window_keeps_what_matters(tmp_path):
    report = long_run(tmp_path, steps=400, window_tokens=8_000)
    assert report.folds > 10 and report.merges > 0
    assert report.refused <= 3 and report.lacking == 0 and report.recalled
    assert report.repeated_share >= 0.8
    assert_sound(tmp_path / "run")


def chatty(count):
    return [call("write_file", path="notes.txt", content=f"fact {n} " + "words " * 400) for n in range(count)]


def test_an_overflow_is_followed_by_a_smaller_request_that_keeps_the_task_and_the_best(toy, out):
    play = playing([answer(0.125), *chatty(40)])
    sizes = []

    def script(request):
        sizes.append(len(json.dumps(request)) // 4)
        return error(400, "context_length_exceeded") if sizes[-1] > 8_000 else play(request)

    with Scripted(script) as server:
        research(toy, out, server, "--max-calls", 40)
    refused = [n for n, size in enumerate(sizes) if size > 8_000]
    assert 0 < len(refused) <= 3
    for n in refused:
        assert sizes[n + 1] < sizes[n] and server.requests.count(server.requests[n]) == 1
        assert "Write the toy number" in text_of(server.requests[n + 1]) and "0.125" in text_of(
            server.requests[n + 1]
        )


@pytest.mark.parametrize("stated", [True, False])
def test_a_task_larger_than_the_window_stops_quickly_with_both_sizes(tmp_path, out, stated):
    task = toy_task(tmp_path / "toy")
    (task / "task.md").write_text("A very long brief. " * 3_000)
    with Scripted([error(400, "This model's maximum context length is 4096 tokens.")]) as server:
        options = ["--context", 4096] if stated else []
        result = cli("run", task, "--out", out, *with_model(server), *options, code=1)
    assert len(server.requests) == (0 if stated else 1)
    assert "window of 4096 tokens" in result.stdout and "take about 18" in result.stdout


@pytest.mark.parametrize("failure", [error(500), say(""), error(400, "no tools, no service")])
def test_a_rule_compacts_when_the_compacting_call_fails(toy, out, failure):
    play = playing([answer(1), *chatty(20)])
    with Scripted(lambda request: play(request) if offered(request) else failure) as server:
        research(toy, out, server, "--max-calls", 16, "--context", 6_000)
    compactions = events_of(out, ev.PromptCompacted)
    assert compactions and {one.by for one in compactions} == {"rule"}
    assert "answer.txt" in compactions[0].text
    assert any(compactions[0].text in text_of(request) for request in server.requests if offered(request))
    assert_sound(out)


def test_the_log_holds_each_exact_prompt_but_each_message_only_once(toy, out):
    with Scripted(playing([answer(1), *chatty(12)])) as server:
        research(toy, out, server, "--max-calls", 13)
    with History.open(out) as history:
        sent = [
            (seq, event) for seq, event in enumerate(history.events(), 1) if isinstance(event, ev.PromptSent)
        ]
        prompts = [[json.loads(history.blobs.get(blob)) for blob in history.prompt(seq)] for seq, _ in sent]
    for prompt, request in zip(prompts, server.requests, strict=True):
        assert text_of({"messages": prompt}) == text_of(request)
    assert sum(len(event.messages) for _, event in sent) == len(prompts[-1])


def test_the_last_call_is_not_spent_on_a_summary(toy, out, tmp_path):
    def run(folder, max_calls):
        with Scripted(playing([answer(1), *chatty(20)])) as server:
            research(toy, folder, server, "--max-calls", max_calls, "--context", 6_000)
        return [bool(offered(request)) for request in server.requests]

    first_summary = run(out, 16).index(False) + 1
    assert run(tmp_path / "short", first_summary) == [True] * first_summary
    assert [one.by for one in events_of(tmp_path / "short", ev.PromptCompacted)] == ["rule"]
