"""Time for a table's final answer, and what is said when a step of it is skipped."""

import pytest

from eventflow.core import events as ev
from eventflow.core.actions import Bash, Submit, ToolCall
from eventflow.core.budget import research_deadline_ms
from eventflow.core.review import Holdout
from eventflow.core.values import Evidence, Usage
from eventflow.runtime.result.claim import claim_sentence
from eventflow.runtime.result.summary import validation
from tests.given import Given, first

HOUR_MS = 3_600_000


def table_run(**options):
    return Given(task={"table": True, "has_test_rows": True}, baseline=False, **options)


def blend(given, holdout=None):
    request = first(given.then(ev.StopRequested()), ev.BlendRequested)
    members = (ev.Member(evaluation_seq=request.candidates[0], weight=1.0),)
    return given.then(ev.Blended(members=members, artifact="blend", score=0.1, holdout=holdout))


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


def submit(given, cases, conclusive=False, holdout=None):
    """A trial of the baseline's, or a model's submission if it is a model's turn."""
    action = Submit(summary="try", command="make")
    if given.state.researcher_at(given.state.workers["w0"]).converses:
        given.reply(action)
    else:
        call = ToolCall(id=str(given.state.seq), action=action)
        given.then(ev.StepProposed(worker="w0", calls=(call,), idea="idea", conclusive=conclusive))
    evidence = Evidence(valid=True, score=sum(cases) / len(cases), cases=cases, holdout=holdout)
    facts = {"artifact": str(cases), "artifact_kind": "file", "summary": "try", "command": "make"}
    given.then(ev.Evaluated(worker="w0", tree=str(cases), evidence=evidence, **facts))
    return next(one.evaluation_seq for one in given.state.candidates if one.artifact == str(cases))


@pytest.mark.parametrize(("rival", "is_blended"), [((1, 6, 2), False), ((1, 2, 3.1), True)])
def test_only_a_clear_lead_on_the_search_rows_outweighs_a_conclusion(rival, is_blended):
    given = Given(task={"table": True}, model="baseline")
    earlier = submit(given, rival)
    conclusion = submit(given, (3, 4, 5), conclusive=True)
    request = first(given.then(ev.StopRequested()), ev.BlendRequested)
    assert request.candidates == ((earlier, conclusion) if is_blended else (conclusion,))


def test_the_claim_is_made_for_the_blend_that_is_delivered():
    given = Given(task={"table": True})
    floor = submit(given, (5, 6, 7), holdout=6)
    given.then(ev.StepProposed(worker="w0"))
    best = submit(given, (1, 2, 4), holdout=2)
    given.then(ev.StopRequested())
    members = tuple(ev.Member(evaluation_seq=seq, weight=0.5) for seq in (floor, best))
    given.then(ev.Blended(members=members, artifact="b", score=1, holdout=Holdout(score=4, std_error=0.1)))
    assert (given.state.claim.score, given.state.claim.gain) == (4, 2)
    assert "the final answer scores 4.00" in claim_sentence(given.state)


@pytest.mark.parametrize("holdout", [None, Holdout(score=1)])
def test_only_a_blend_of_the_first_release_has_used_the_holdout(holdout):
    given = table_run()
    given.score(0.5)
    blend(given, holdout)
    assert given.state.blend_seen == (holdout is None)


def test_a_model_is_saved_even_if_no_rerun_fits_and_a_lack_of_time_is_reported():
    given = Given(
        task={"table": True, "has_test_rows": True, "saves_model": True}, baseline=False, time_ms=9000
    )
    given.run(Bash(command="train"), 200_000)
    given.score(0.5)
    assert first(blend(given), ev.SaveRequested).timeout_ms == 11_000
    given.then(ev.Saved())
    assert "Skipped: saving a model, as the time ran out" in validation(given.state)[-1]
    assert not given.state.final.done
