"""What the core does about a model service that fails."""

import pytest

from eventflow.core import events as ev
from eventflow.core.actions import Bash
from tests.given import Given, first

MINUTE_MS = 60_000
BUDGETS = [{"max_cost": 5.0}, {"max_calls": 50}, {"time_ms": 60 * MINUTE_MS}, {"time_ms": 480 * MINUTE_MS}]


def minutes_until_halted(given, wait_ms=30_000, **facts):
    while given.state.status == "researching":
        given.fail(kind="transient", wait_ms=wait_ms, message="429: slow down", **facts)
        if given.state.status == "researching":
            given.wait(wait_ms)
    return given.state.clock_ms / MINUTE_MS


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("replied", [False, True])
def test_a_rate_limit_or_an_outage_is_sat_out_for_half_an_hour(budget, asked, replied):
    given = Given(**budget)
    if replied:
        given.score(0.5)
    assert 30 < minutes_until_halted(given, answered=True, asked_to_wait=asked) <= 31
    assert (given.state.status, given.state.pause.reason) == ("paused", "provider")


def test_a_long_run_waits_longer():
    assert 72 < minutes_until_halted(Given(time_ms=24 * 60 * MINUTE_MS), answered=True) <= 73


def test_an_address_that_was_never_reached_is_given_up_within_seconds():
    assert minutes_until_halted(Given(), wait_ms=1_000) < 0.1


def test_a_service_that_goes_away_during_the_floor_is_waited_for():
    given = Given()
    given.wait(10 * MINUTE_MS)
    assert minutes_until_halted(given) > 40


@pytest.mark.parametrize(("spent", "status"), [(1, "paused"), (9, "researching")])
def test_an_asked_wait_beyond_the_time_pauses_the_run_unless_it_is_nearly_over(spent, status):
    given = Given(time_ms=10 * MINUTE_MS)
    given.wait(spent * MINUTE_MS)
    given.fail(kind="transient", answered=True, asked_to_wait=True, wait_ms=20 * MINUTE_MS)
    assert given.state.status == status


def test_a_run_whose_time_is_spent_in_an_outage_names_the_service():
    given = Given(time_ms=10 * MINUTE_MS)
    minutes_until_halted(given, answered=True)
    ending = given.state.ending
    assert (ending.reason, ending.cause, ending.detail) == ("time", "service", "429: slow down")


def refuse(given):
    """An unexplained refusal of a large prompt. Returns the turn that follows it, if any."""
    given.fail(kind="overflow", guessed=True, chars=1_500, wait_ms=500, message="400: no")
    return first(given.wait(500), ev.TurnRequested)


def test_a_guessed_overflow_is_tried_again_then_folded_and_then_forgotten():
    given = Given()
    for _ in range(4):
        given.run(Bash(command=f"echo {given.state.seq}"), 1)
    limit = given.state.workers["w0"].turn.request.limit_chars
    assert refuse(given).purpose == "act"
    fold = refuse(given)
    assert fold.purpose == "fold" and fold.limit_chars < 1_500
    given.reply()
    folded = ev.PromptCompacted(worker="w0", compaction=fold.compaction, by="rule", text="")
    after = first(given.then(folded), ev.TurnRequested)
    assert (after.purpose, after.limit_chars) == ("act", limit)


def test_a_guess_that_does_not_help_pauses_with_the_services_words():
    given = Given()
    for _ in range(3):
        assert refuse(given).purpose == "act"
    given.fail(kind="overflow", guessed=True, wait_ms=500, message="400: no")
    assert (given.state.status, given.state.pause.detail) == ("paused", "400: no")


def test_empty_replies_pause_the_run_and_burn_no_branch():
    given = Given()
    while given.state.status == "researching":
        given.fail(kind="empty", message="MALFORMED_FUNCTION_CALL")
    assert (given.state.pause.detail, len(given.state.branches)) == ("MALFORMED_FUNCTION_CALL", 1)
