"""Findings, combining, and when no further branch is opened, in the pure core."""

import pytest

from eventflow.core import events as ev
from eventflow.core import findings, noise
from eventflow.core.actions import ChooseAnchor, Finish, Note
from eventflow.core.budget import budget_left
from eventflow.core.convergence import lacking
from tests.given import Given, first

STOP = Finish(reason="final", action="stop")
FRESH = Finish(reason="next", action="redirect", anchor="start", plan="another idea")


def challenged(**options):
    """The best, 0.5, has stood against two fresh branches."""
    given = Given(**options)
    given.score(0.5)
    for score in (0.7, 0.6):
        given.reply(FRESH)
        given.score(score)
    return given


def test_a_challenged_best_may_be_called_final_and_a_resume_starts_the_challenge_anew():
    given = challenged(max_calls=30)
    assert first(given.reply(STOP), ev.RunEnded).reason == "converged"
    given.then(ev.RunResumed(setup=given.state.setup))
    assert given.state.status == "researching" and lacking(given.state) == ["branches", "redirect", "budget"]


def test_stopping_early_is_not_followed():
    given = Given(max_calls=30)
    given.score(0.5)
    assert first(given.reply(STOP), ev.TurnRequested).purpose == "anchor"
    decisions = given.reply(ChooseAnchor(anchor="best", action="stop", bottleneck="", plan=""))
    assert first(decisions, ev.BranchOpened).chosen_by == "rule"


def test_empty_branches_duplicates_and_invalid_results_challenge_nothing():
    given = Given(max_calls=30)
    given.score(0.5, artifact="same")
    for score, facts in [(0.5, {"artifact": "same"}), (None, {})] * 2:
        given.reply(FRESH)
        given.score(score, **facts)
    assert lacking(given.state) == ["branches", "redirect"]


def test_a_challenge_takes_a_tenth_of_the_budget_and_a_real_gain_starts_it_anew():
    assert lacking(challenged(max_calls=100).state) == ["budget"]
    given = challenged(max_calls=30)
    given.score(0.5 - 1e-11)
    assert given.state.best_number == 4 and lacking(given.state) == []
    given.score(0.4)
    assert lacking(given.state) == ["branches", "redirect", "budget"]


def test_one_worker_cannot_stop_another_and_goes_on_after_its_gain():
    given = challenged(max_calls=30, workers=2)
    decisions = given.reply(STOP)
    assert not first(decisions, ev.ResearchEnded) and not first(decisions, ev.TurnRequested)
    asked = [one for one in given.score(0.1, worker="w1") if isinstance(one, ev.TurnRequested)]
    assert ("w0", "anchor") in [(one.worker, one.purpose) for one in asked]


@pytest.mark.parametrize(("now_ms", "opens"), [(75_000, True), (85_000, False)])
def test_no_branch_opens_without_time_for_the_quickest_experiment(now_ms, opens):
    given = Given(time_ms=100_000)
    given.wait(20_000)
    given.score(0.5)
    given.wait(now_ms - given.state.clock_ms)
    decisions = given.reply(FRESH)
    assert bool(first(decisions, ev.BranchOpened)) == opens
    assert opens or first(decisions, ev.RunEnded).reason == "time"


def test_rounding_is_no_gain_in_a_branch_or_across_them():
    given = Given()
    given.score(2.93957277120632)
    verdict = first(given.score(2.93957277120632 - 1.5e-15), ev.GateDecided)
    assert not verdict.accepted and verdict.reason == "2.939573 does not beat 2.939573 from stage 1"
    given.reply(FRESH)
    assert first(given.score(2.93957277120632 - 1.5e-15), ev.GateDecided).accepted
    assert given.state.best_number == 1


def combining():
    given = Given()
    given.score(0.5)
    given.reply(FRESH)
    given.score(0.6)
    given.reply(Finish(reason="both help", action="combine", anchor="stage:2", combine_with="stage:1"))
    return given


@pytest.mark.parametrize(("rejected", "left"), [(1, 2), (2, 1)])
def test_a_combination_must_beat_both_parents_and_falls_with_either(rejected, left):
    given = combining()
    assert not first(given.score(0.55), ev.GateDecided).accepted
    given.score(0.4)
    given.score(0.3)
    assert [(one.parent, one.second_parent) for one in given.state.stages[2:]] == [(2, 1), (3, None)]
    decisions = given.then(ev.WithdrawalRequested(stage=rejected, reason="a leak"))
    assert first(decisions, ev.StagesWithdrawn).stages == (rejected, 3, 4)
    assert given.state.best_number == left


def test_a_combination_under_way_is_given_up_with_its_second_parent():
    decisions = combining().then(ev.WithdrawalRequested(stage=1, reason="a leak"))
    opened = first(decisions, ev.BranchOpened)
    assert (opened.anchor.stage, opened.second_parent) == (2, None)


@pytest.mark.parametrize(
    "choice", [{"anchor": "stage:9"}, {"combine_with": 1}, {"combine_with": 9}, {"action": "combine"}]
)
def test_a_choice_at_finish_that_cannot_be_followed_is_asked_for_again(choice):
    given = Given()
    given.score(0.5)
    assert first(given.reply(Finish(reason="spent", **choice)), ev.TurnRequested).purpose == "anchor"


def test_a_full_record_takes_no_new_topic_until_one_is_removed():
    given = Given()
    given.reply(*(Note(topic=f"idea {n}", finding="failed") for n in range(findings.MAX_TOPICS)))
    extra = Note(topic="one more", finding="works")
    assert first(given.reply(extra), ev.ToolAnswered).refusal == "too_many_findings"
    given.reply(Note(topic="Idea  0", finding=""), Note(topic="idea 1", finding="works after all"), extra)
    latest = [(one.topic, one.text) for one in findings.noted(given.state)[-2:]]
    assert latest == [("idea 1", "works after all"), ("one more", "works")]
    assert "idea 0" not in given.state.findings


def test_another_worker_hears_of_a_finding_at_its_next_turn():
    given = Given(workers=2)
    given.send("w1")
    given.reply(Note(topic="rate", finding="0.1 diverges"))
    assert len(given.state.workers["w1"].thread.notes) == 1 and not given.state.workers["w0"].thread.notes


def test_the_time_left_and_the_reserve_add_up_whatever_the_reserve():
    given = Given(time_ms=100_000)
    given.state.evaluation_ms = 9_000
    left = budget_left(given.state)
    assert (left.time_ms, left.reserve_ms) == (91_000, 9_000)


def test_noise_is_taken_from_stages_of_a_like_score_once_they_have_shown_it():
    given = Given()
    given.score(0.1)
    state = given.state
    noise.count_score(state, [1.9], 2.1)
    assert noise.std_dev(state) == pytest.approx(0.02**0.5 / 20) and not noise.measured_near(state, 0.1)
    state.samples[1] = [noise.Sample(seed=n, score=one) for n, one in enumerate([0.1, 0.1, 0.1, 0.102])]
    assert noise.std_dev(state) == pytest.approx(0.001) and noise.measured_near(state, 0.1)
    assert noise.std_dev(state, 2.0) == pytest.approx(0.02**0.5)


@pytest.mark.parametrize(("first_scores", "factor"), [((1.9, 2.1), 5), ((-0.1, 0.1), 1)])
def test_a_score_that_has_risen_manyfold_is_taken_to_vary_more_unless_it_began_at_zero(first_scores, factor):
    state = Given(task={"direction": "maximize"}).state
    noise.count_score(state, [first_scores[0]], first_scores[1])
    assert noise.std_dev(state, 10.0) == pytest.approx(factor * 0.02**0.5)


def test_repeats_of_a_risen_score_are_not_scaled_a_second_time():
    state = Given(task={"direction": "maximize"}).state
    noise.count_score(state, [9.5], 10.5)
    state.noise.learned = True
    noise.count_score(state, [100.0], 103.0)
    assert noise.std_dev(state, 100.0) == pytest.approx(10 * 0.5**0.5)
