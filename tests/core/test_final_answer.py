"""Time for a table's final answer, and what is said when a step of it is skipped."""

from eventflow.core import events as ev
from eventflow.core.actions import Bash
from eventflow.core.budget import research_deadline_ms
from eventflow.core.values import Usage
from eventflow.runtime.result.summary import validation
from tests.given import Given, first

HOUR_MS = 3_600_000


def table_run(**options):
    return Given(task={"table": True, "has_test_rows": True}, baseline=False, **options)


def blend(given):
    request = first(given.then(ev.StopRequested()), ev.BlendRequested)
    members = (ev.Member(evaluation_seq=request.candidates[0], weight=1.0),)
    return given.then(ev.Blended(members=members, artifact="blend", score=0.1))


def test_an_invalid_submit_does_not_erase_the_training_time():
    given = table_run()
    given.run(Bash(command="train"), 1_800_000)
    given.score(None)
    given.run(Bash(command="fix the header"), 50)
    given.score(0.5)
    assert given.state.candidates[0].elapsed_ms == 1_800_000
    assert first(blend(given), ev.RerunRequested).timeout_ms == 9_000_000


def test_a_result_made_from_a_cached_model_gets_time_to_train_it_again():
    given = table_run()
    given.run(Bash(command="train"), 1_800_000)
    given.score(0.6)
    given.run(Bash(command="calibrate"), 50)
    given.score(0.5)
    assert first(blend(given), ev.RerunRequested).timeout_ms == 9_000_000


def test_the_blends_reserve_grows_with_its_candidates():
    given = table_run(time_ms=HOUR_MS)
    for n in range(40):
        given.score(1 - n / 100, usage=Usage(elapsed_ms=3_000))
    assert HOUR_MS - research_deadline_ms(given.state) > 40 * 3_000


def test_a_blend_with_too_little_time_takes_the_best_candidates_that_fit():
    given = table_run(time_ms=100_000)
    for n in range(40):
        given.score(1 - n / 100, usage=Usage(elapsed_ms=2_000))
    request = first(given.wait(80_000), ev.BlendRequested)
    assert request.candidates == tuple(one.evaluation_seq for one in given.state.candidates[:10])


def test_a_blend_that_the_time_cut_short_is_reported():
    given = table_run(time_ms=100_000)
    given.score(0.5)
    given.wait(99_000)
    given.wait(5_000)
    assert given.state.status == "ended"
    assert "Skipped: the blend, as the time ran out. The answer is the best stage alone." in validation(
        given.state
    )


def test_a_rerun_that_does_not_fit_is_reported():
    given = table_run(time_ms=100_000)
    given.run(Bash(command="train"), 200_000)
    given.score(0.5)
    blend(given)
    assert "Skipped: training stage-1 again on all rows, as the time ran out." in validation(given.state)


def test_a_failed_rerun_is_reported_with_its_problem_and_a_whole_answer_with_none():
    for artifact, problem, said in [(None, "it crashed", ["as it crashed."]), ("again", None, [])]:
        given = table_run()
        given.score(0.5)
        seq = first(blend(given), ev.RerunRequested).evaluation_seq
        given.then(ev.RerunFinished(evaluation_seq=seq, artifact=artifact, problem=problem))
        if artifact:
            given.then(ev.Mixed(artifact="mixed"))
        assert [line[-14:] for line in validation(given.state) if line.startswith("Skipped")] == said
