"""A line of work that has stalled is left, in the pure core."""

import pytest

from eventflow.core import events as ev
from eventflow.core.actions import Bash, ChooseAnchor, Finish, Note, Submit, ToolCall
from eventflow.core.values import Evidence
from tests.given import Given, first


def choose(anchor="current", action="continue", **more):
    return ChooseAnchor(anchor=anchor, action=action, bottleneck="", plan="a plan", **more)


def plateau(given, score=0.9):
    for _ in range(5):
        given.score(score)


def stall(given):
    """Two plateaus on one line, after which the researcher is asked where to go."""
    plateau(given)
    opened = first(given.reply(choose()), ev.BranchOpened)
    assert opened.current and opened.chosen_by == "model"
    plateau(given)


def stalled(**options):
    given = Given(**options)
    given.score(0.5)
    stall(given)
    return given


@pytest.mark.parametrize("choice", [choose(), choose("best"), choose("stage:1", "redirect")])
def test_a_stalled_line_makes_way_for_a_fresh_draft(choice):
    given = stalled()
    opened = first(given.reply(choice), ev.BranchOpened)
    assert (opened.anchor, opened.action, opened.chosen_by) == (given.state.start, "redirect", "rule")


def test_the_researchers_own_plan_for_a_draft_is_followed():
    opened = first(stalled().reply(choose("start", "redirect")), ev.BranchOpened)
    assert (opened.plan, opened.chosen_by) == ("a plan", "model")


def test_two_lines_are_combined_once_and_then_a_third_is_drafted():
    given = stalled()
    given.reply(choose())
    given.score(0.6)
    stall(given)
    opened = first(given.reply(choose()), ev.BranchOpened)
    assert (opened.action, opened.anchor.stage, opened.second_parent) == ("combine", 1, 2)
    stall(given)
    opened = first(given.reply(choose()), ev.BranchOpened)
    assert (opened.action, opened.anchor.stage) == ("redirect", None)


def test_a_withdrawn_line_is_not_combined():
    given = stalled()
    given.reply(choose())
    given.score(0.4)
    stall(given)
    given.then(ev.WithdrawalRequested(stage=1, reason="a leak"))
    opened = first(given.reply(choose()), ev.BranchOpened)
    assert (opened.action, opened.second_parent) == ("redirect", None)


def test_late_in_the_budget_a_stalled_line_goes_on_with_a_fresh_memory():
    given = stalled(max_calls=20)
    opened = first(given.reply(choose()), ev.BranchOpened)
    assert (opened.anchor.stage, opened.current, opened.plan) == (1, False, "a plan")
    assert given.state.workers["w0"].thread.exchanges == []


def test_a_clear_gain_or_the_users_word_gives_a_line_a_new_chance():
    for new_chance in (lambda run: run.score(0.4), lambda run: run.then(ev.Steered(text="Keep tuning."))):
        given = Given()
        given.score(0.5)
        plateau(given)
        given.reply(choose())
        new_chance(given)
        plateau(given)
        assert first(given.reply(choose()), ev.BranchOpened).current


def test_a_redirect_in_place_gains_nothing_by_its_first_result_and_finish_cannot_stay():
    given = Given()
    given.score(0.5)
    plateau(given)
    given.reply(choose(action="redirect"))
    assert first(given.score(0.7), ev.GateDecided).accepted
    for _ in range(4):
        given.score(0.9)
    decisions = given.reply(Finish(reason="more", action="continue", anchor="best"))
    assert first(decisions, ev.TurnRequested).purpose == "anchor"


def trials(given, count, minutes_each=1):
    """Calls that submit nothing. Returns those that brought a warning, and the one that ended the branch."""
    warned = []
    for number in range(1, count + 1):
        given.wait(minutes_each * 60_000)
        decisions = given.reply(Note(topic="trial", finding=f"{number}"))
        if first(decisions, ev.ToolAnswered).stalled:
            warned.append(number)
        if first(decisions, ev.BranchEnded):
            return warned, number
    return warned, None


def gained(**options):
    given = Given(**options)
    given.score(0.6)
    given.score(0.5)
    return given


@pytest.mark.parametrize(("max_calls", "warned_after"), [(100, 20), (40, 15)])
def test_calls_that_submit_nothing_bring_a_warning_and_then_the_branchs_end(max_calls, warned_after):
    warned, ended = trials(gained(max_calls=max_calls), 25)
    assert (warned[0], ended) == (warned_after, warned_after + 3)


def test_cheap_calls_stall_nothing():
    assert trials(gained(), 25) == trials(gained(max_calls=40), 25, minutes_each=0) == ([], None)


def test_a_gain_after_the_warning_saves_the_branch():
    given = gained(max_calls=60)
    assert trials(given, 16) == ([15, 16], None)
    given.score(0.4)
    assert trials(given, 10) == ([], None)


def test_slow_work_towards_a_first_result_is_left_alone():
    given = Given(task={"baseline": "make"}, max_calls=40)
    given.then(ev.StepProposed(worker="w0", calls=(ToolCall(id="f", action=Submit(summary="floor")),)))
    facts = {"tree": "t", "artifact": "a", "artifact_kind": "file", "summary": "floor"}
    given.then(ev.Evaluated(worker="w0", evidence=Evidence(valid=True, score=0.5), **facts))
    given.then(ev.StepProposed(worker="w0"))
    assert given.state.best and trials(given, 25) == ([], None)


def test_a_first_result_and_a_new_best_after_a_redirect_start_the_count_anew():
    given = Given(max_calls=100)
    assert trials(given, 21) == ([], None)
    assert not first(given.score(0.5), ev.ToolAnswered).stalled
    trials(given, 17)
    given.reply(Finish(reason="another idea", action="redirect", anchor="current"))
    given.score(0.01)
    assert trials(given, 10) == ([], None)


def test_a_later_draft_has_twice_as_long_for_its_first_result():
    given = stalled(max_calls=100)
    given.reply(choose())
    assert trials(given, 50) == ([40, 41, 42, 43], 43)


def test_small_gains_add_up_to_a_clear_one():
    given = Given()
    for step in range(30):
        given.reply(Submit(summary="try"))
        evidence = Evidence(valid=True, score=100 - 1.5 * step, std_error=1.0)
        facts = {"tree": f"t{step}", "artifact": f"a{step}", "artifact_kind": "file", "summary": "try"}
        decisions = given.then(ev.Evaluated(worker="w0", evidence=evidence, **facts))
        assert not first(decisions, ev.ToolAnswered).stalled


def test_the_last_calls_begin_when_a_job_has_ended():
    given = gained(max_calls=60)
    assert trials(given, 15) == ([15], None)
    job = given.start(Bash(command="train", background=True))
    assert trials(given, 6) == ([], None)
    given.then(ev.CommandFinished(worker="w0", command_seq=job, outcome="exited", exit_code=0))
    worker = given.state.workers["w0"]
    assert given.state.branch(worker).ended is None and given.state.branch(worker).since_gain.last_calls == 0


def test_another_workers_calls_stall_no_one():
    given = Given(max_calls=60, workers=2)
    given.score(0.5, worker="w1")
    trials(given, 20)
    assert not first(given.reply(Note(topic="a", finding="b"), worker="w1"), ev.ToolAnswered).stalled


def test_a_resume_takes_a_warning_back():
    given = gained(max_calls=60)
    assert trials(given, 16) == ([15, 16], None)
    given.then(ev.PauseRequested(reason="user"))
    given.then(ev.RunResumed(setup=given.state.setup))
    given.then(ev.SnapshotTaken(worker="w0", tree="resumed", artifact=None))
    assert trials(given, 10) == ([], None)


def test_combining_a_line_with_itself_does_not_leave_it():
    given = gained()
    stall(given)
    opened = first(given.reply(choose("best", "combine", combine_with=1)), ev.BranchOpened)
    assert (opened.action, opened.chosen_by) == ("redirect", "rule")


def test_files_that_are_kept_with_a_fresh_memory_still_fall_with_their_source():
    given = Given(max_calls=24)
    given.score(0.5)
    given.reply(Finish(reason="next", action="redirect", anchor="start"))
    given.score(0.6)
    given.reply(Finish(reason="both", action="combine", anchor="stage:2", combine_with=1))
    stall(given)
    assert not first(given.reply(choose()), ev.BranchOpened).current
    given.score(0.4)
    decisions = given.then(ev.WithdrawalRequested(stage=1, reason="a leak"))
    assert first(decisions, ev.StagesWithdrawn).stages == (1, 3)
