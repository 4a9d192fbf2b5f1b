"""How long a plan's usage limit is waited for."""

import time

import pytest

from eventflow.agents.claude_code import ClaudeCode
from eventflow.agents.failures import usage_limit
from eventflow.core import events as ev
from tests.given import Given, first

HOUR_MS = 3_600_000


def reach_the_limit(given, hours):
    return given.fail(
        kind="usage_limit", wait_ms=hours * HOUR_MS, answered=True, message="It resets at five."
    )


@pytest.mark.parametrize("budget", [{"max_calls": 50}, {"time_ms": 6 * HOUR_MS}])
def test_it_is_waited_for_with_no_call_until_the_reset(budget):
    given = Given(**budget)
    assert not first(reach_the_limit(given, 5), ev.TurnRequested)
    assert not first(given.wait(5 * HOUR_MS - 1), ev.TurnRequested)
    assert first(given.wait(1), ev.TurnRequested)


def test_a_reset_beyond_the_time_pauses_the_run_and_keeps_that_time():
    given = Given(time_ms=HOUR_MS)
    reach_the_limit(given, 5)
    assert (given.state.status, given.state.pause.detail) == ("paused", "It resets at five.")


def test_near_the_end_the_run_ends_and_names_the_limit():
    given = Given(time_ms=HOUR_MS // 4)
    given.wait(HOUR_MS // 4 - 1_000)
    reach_the_limit(given, 5)
    given.wait(1_000)
    assert (given.state.ending.reason, given.state.ending.detail) == ("time", "It resets at five.")


def test_the_wait_does_not_use_up_the_patience_for_an_outage():
    given = Given(max_calls=50)
    reach_the_limit(given, 5)
    given.wait(5 * HOUR_MS)
    given.fail(kind="transient", wait_ms=1_000, answered=True)
    assert given.state.status == "researching"


@pytest.mark.parametrize(("from_now_s", "least_s"), [(7_200, 7_200), (-5, 60), (None, 900)])
def test_a_reset_that_is_past_or_unknown_causes_no_spinning(from_now_s, least_s):
    failure = usage_limit(ClaudeCode(), from_now_s and time.time() + from_now_s)
    assert least_s <= failure.retry_after_ms / 1000 <= least_s + 5
