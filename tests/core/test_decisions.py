"""Given events, then the decision."""

import pytest

from eventflow.core import events as ev
from eventflow.core.actions import Bash, Finish
from eventflow.core.errors import EventflowError, IllegalMoveError
from eventflow.core.evolve import evolve
from eventflow.core.units import parse_duration_ms, parse_size_bytes
from tests.given import Given, first


@pytest.mark.parametrize(
    ("score", "facts", "check", "reason"),
    [
        (0.1, {"task_change": "data/a has changed"}, "task", "the task changed: data/a has changed"),
        (None, {"artifact": None}, "artifact", "there is no answer.txt"),
        (0.1, {"artifact_kind": "link"}, "artifact", "is a link"),
        (None, {}, "valid", "no finite score"),
        (float("nan"), {}, "valid", "no finite score"),
        (0.1, {"artifact": "same"}, "new", "a duplicate of the artifact of stage 1"),
        (0.50000000001, {}, "better", "0.50000000001 does not beat 0.5 from stage 1"),
        (0.5, {}, "better", "0.5 does not beat 0.5 from stage 1"),
    ],
)
def test_the_gate_rejects_at_the_first_check_that_fails(score, facts, check, reason):
    given = Given()
    given.score(0.5, artifact="same")
    verdict = first(given.score(score, **facts), ev.GateDecided)
    assert not verdict.accepted and reason in verdict.reason
    assert [one.name for one in verdict.trace if not one.passed] == [check] == [verdict.trace[-1].name]


def test_an_event_with_no_legal_move_is_refused_and_changes_nothing():
    state = Given().state
    seq = state.seq
    with pytest.raises(IllegalMoveError, match="no legal move while w0 is prompting"):
        evolve(state, ev.WorkspaceRestored(worker="w0", tree="x", artifact=None))
    assert (state.seq, state.workers["w0"].workspace.tree) == (seq, "start")


def test_the_run_ends_once_the_time_is_spent():
    given = Given(time_ms=60_000)
    assert given.then(ev.Heartbeat(clock_ms=59_999)) == []
    assert given.then(ev.Heartbeat(clock_ms=60_000))[-1] == ev.RunEnded(reason="time", clock_ms=60_000)


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"max_stages": 2}, "stages"),
        ({"stop_at_score": 0.4}, "score"),
        ({"max_calls": 2}, "calls"),
        ({"max_total_tokens": 200}, "tokens"),
    ],
)
def test_each_stop_rule_ends_the_run_when_it_is_reached_and_not_before(rule, reason):
    given = Given(**rule)
    assert first(given.score(0.5), ev.RunEnded) is None
    assert first(given.score(0.4), ev.RunEnded).reason == reason


def test_patience_counts_branches_in_a_row_with_no_new_best():
    given = Given(patience=2)
    given.finish()
    given.score(0.5)
    given.finish()
    given.finish()
    assert first(given.reply(Finish(reason="spent")), ev.RunEnded).reason == "patience"


def test_several_workers_never_start_more_calls_than_the_budget():
    phases = [worker.phase for worker in Given(workers=4, max_calls=3).state.workers.values()]
    assert phases.count("prompting") == 3


def test_a_request_that_does_not_fit_waits_and_is_not_overtaken():
    given = Given(workers=3, cpus=2)
    held = first(given.reply(Bash(command="a", cpus=1)), ev.LeaseGranted)
    assert first(given.reply(Bash(command="b", cpus=2), worker="w1"), ev.LeaseGranted) is None
    assert first(given.reply(Bash(command="c", cpus=1), worker="w2"), ev.LeaseGranted) is None
    done = ev.CommandFinished(worker="w0", command_seq=held.holder_seq, outcome="exited", exit_code=0)
    granted = [one for one in given.then(done) if isinstance(one, ev.LeaseGranted)]
    assert [(one.worker, one.cpus) for one in granted] == [("w1", (0, 1))]


def test_workers_share_out_the_cores_and_gpus():
    given = Given(workers=2, cpus=4, gpus=2)
    leases = [first(given.reply(Bash(command="x"), worker=name), ev.LeaseGranted) for name in ("w0", "w1")]
    assert [(one.cpus, one.gpus) for one in leases] == [((0, 1), ("GPU-0",)), ((2, 3), ("GPU-1",))]


@pytest.mark.parametrize("asked", [{"cpus": 3}, {"gpus": 1}])
def test_a_request_that_can_never_be_met_is_answered_at_once(asked):
    answered = first(Given(cpus=2).reply(Bash(command="x", **asked)), ev.ToolAnswered)
    assert (answered.refusal, answered.detail) == ("impossible", "cpus=2, gpus=0")


def test_a_plateau_ends_the_branch():
    given = Given()
    ends = [
        first(given.score(score), ev.BranchEnded) for score in (0.5, 0.6, 0.6, 0.4, 0.6, 0.6, 0.6, 0.6, 0.6)
    ]
    assert [end and end.trigger for end in ends] == [None] * 8 + ["plateau"]


def test_the_fallback_rule_explores_early_and_exploits_late():
    given = Given(time_ms=100_000)
    given.score(0.5)
    early = given.finish()
    given.score(0.7)
    given.then(ev.Heartbeat(clock_ms=60_000))
    late = given.finish()
    assert (early.anchor.tree, early.action, early.chosen_by) == ("start", "redirect", "rule")
    assert (late.anchor.stage, late.action, late.chosen_by) == (1, "continue", "rule")


def test_the_fallback_rule_keeps_parallel_workers_on_different_stages():
    given = Given(time_ms=100_000, workers=2)
    given.score(0.5)
    given.score(0.7, worker="w1")
    given.then(ev.Heartbeat(clock_ms=60_000))
    assert (given.finish("w1").anchor.stage, given.finish("w0").anchor.stage) == (2, 1)


def test_an_outage_does_not_pause_the_run_while_another_worker_trains():
    given = Given(workers=2)
    lease = first(given.reply(Bash(command="train"), worker="w1"), ev.LeaseGranted)
    assert given.then(ev.ModelFailed(worker="w0", role="r", model="m", kind="quota", wait_ms=9_000)) == []
    done = ev.CommandFinished(worker="w1", command_seq=lease.holder_seq, outcome="exited", exit_code=0)
    assert first(given.then(done), ev.PauseRequested).reason == "provider"


@pytest.mark.parametrize(("text", "ms"), [("90s", 90_000), (" 1H30m ", 5_400_000), ("0.5 h", 1_800_000)])
def test_durations_are_read_as_people_type_them(text, ms):
    assert parse_duration_ms(text) == ms


@pytest.mark.parametrize("text", ["", "60", "-5m", "0s", "5 parsecs", "1e9s", "nan"])
def test_an_unclear_duration_or_size_is_refused(text):
    for parse in (parse_duration_ms, parse_size_bytes):
        with pytest.raises(EventflowError, match="Give a positive number and a unit"):
            parse(text)


def test_a_filtered_prompt_is_not_sent_again_and_again_while_a_job_holds_off_the_pause():
    given = Given(workers=2)
    given.reply(Bash(command="train"), worker="w1")
    filtered = ev.ModelFailed(worker="w0", role="r", model="m", kind="filtered")
    for _ in range(9):
        worker = given.state.workers["w0"]
        if worker.phase == "prompting":
            by_rule = worker.turn.request.model is None
            given.then(
                ev.PromptCompacted(worker="w0", compaction=worker.turn.request.compaction, by="rule", text="")
                if by_rule
                else filtered
            )
    assert (given.state.workers["w0"].phase, given.state.status) == ("ready", "researching")


def test_a_task_that_stays_changed_pauses_the_run():
    given = Given()
    pauses = [
        first(given.score(0.5, task_change="evaluate.py has changed"), ev.PauseRequested) for _ in range(3)
    ]
    assert pauses[:2] == [None, None] and "evaluate.py has changed" in pauses[2].detail
