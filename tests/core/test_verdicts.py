"""The statistics, the claim and the cautions, in the pure core."""

import random
from statistics import fmean

import pytest
from scipy import stats

from eventflow.core import events as ev
from eventflow.core import noise
from eventflow.core.actions import Submit
from eventflow.core.cautions import current_cautions
from eventflow.core.claims import current_claim
from eventflow.core.estimates import t_quantile
from eventflow.core.units import format_estimate
from eventflow.core.values import Evidence, Usage
from eventflow.runtime.result.claim import claim_sentence
from eventflow.runtime.seeds import edits_in
from eventflow.tasks.cases import read_cases
from tests.given import Given, first
from tests.noisy_runs import NoisyRun, claims_better, interval_holds


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 99, 1000])
@pytest.mark.parametrize("alpha", [0.05, 0.005])
def test_t_quantiles_match_scipy(degrees, alpha):
    assert t_quantile(degrees, alpha) == pytest.approx(stats.t.ppf(1 - alpha / 2, degrees), rel=0.015)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (15437780, 1.8e6, "15,400,000 ± 1,800,000"),
        (0.93751234, 0.00863, "0.9375 ± 0.0086"),
        (2.04, 0.0996, "2.04 ± 0.10"),
        (-0.0001, 0.5, "0.00 ± 0.50"),
        (2.635983, None, "2.635983"),
    ],
)
def test_only_the_digits_that_the_error_supports_are_printed(value, error, text):
    assert format_estimate(value, error) == text


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ("SEED = 1", "SEED = 2", ["SEED 1 to 2"]),
        ("torch.manual_seed(0)", "torch.manual_seed(7)", ["manual_seed 0 to 7"]),
        ("KFold(random_state=1)", "KFold(random_state=3)", ["random_state 1 to 3"]),
        ("train.py --seed 1", "train.py --seed 5", ["seed 1 to 5"]),
        ("SEED = 1\nLR = 1", "SEED = 1\nLR = 2", []),
        ("#define SEED 1", "#define SEED 2", ["SEED 1 to 2"]),
        ("seed_everything(1)", "seed_everything(2)", ["seed_everything 1 to 2"]),
        ("n_seeds = 3", "n_seeds = 5", []),
        ("n_seed_points = 3", "n_seed_points = 5", []),
        ("rng.random(100)", "rng.random(1000)", []),
        ("x = 1  # was best with seed=1", "x = 1  # was best with seed=2", []),
    ],
)
def test_a_changed_seed_is_noticed(before, after, found):
    assert edits_in(before, after) == found


def test_many_cases_become_batches_with_the_same_mean_and_wrong_ones_are_refused():
    values = [random.Random(n).random() for n in range(1000)]
    batches = read_cases(values, fmean(values), "cases")
    assert len(batches) == 100 and fmean(batches) == pytest.approx(fmean(values))
    for wrong in ([1.0], [1, "a"], [9, 9], [float("nan"), 1]):
        with pytest.raises(ValueError, match="cases"):
            read_cases(wrong, 1.0, "cases")


def test_noise_is_seldom_claimed_and_a_large_gain_always_is():
    on_noise = [NoisyRun(seed, 0).run() for seed in range(30)]
    assert sum(map(claims_better, on_noise)) <= 3
    with_gains = [NoisyRun(seed, 3).run() for seed in range(15)]
    assert all(map(claims_better, with_gains))
    assert sum(map(interval_holds, with_gains)) >= 12
    assert all(one.state.clock_ms <= one.state.options.time_ms for one in on_noise + with_gains)


def test_a_deterministic_task_pays_for_three_more_measurements():
    outcome = NoisyRun(0, 1, noise=0).run()
    assert outcome.measurements - outcome.candidates == 3
    assert outcome.state.claim.exact and outcome.state.claim.gain == outcome.true_gain


def test_the_noise_of_a_timing_shrinks_with_the_time():
    state = Given(task={"basis": "timed", "rebuild": "make", "repeats": 5}).state
    noise.count_score(state, [9.0], 11.0)
    assert noise.std_dev(state) == pytest.approx(2**0.5)
    assert noise.std_dev(state, 1.0) == pytest.approx(2**0.5 / 10)


def test_a_timing_is_judged_beside_its_rivals_and_not_against_an_older_one():
    """The machine is twice as slow after the floor, and the change saves a fifth of the time."""
    run = Given(task={"basis": "timed", "rebuild": "make", "repeats": 5})
    run.score(1.0)
    run.measure(1.01)
    run.measure(0.99)
    assert first(run.score(1.6), ev.MeasurementRequested).stage == 1
    run.measure(2.0)
    decisions = run.measure(1.6)
    assert first(decisions, ev.GateDecided).accepted and run.state.best.score == 1.6


def test_a_lucky_single_score_is_measured_again_when_a_result_comes_close_behind():
    run = Given(task={"rebuild": "make", "repeats": 5})
    run.score(20.0)
    run.measure(21.0)
    run.measure(19.0)
    assert first(run.score(10.0), ev.GateDecided).accepted  # Its true score is 13.
    assert not first(run.score(13.0), ev.GateDecided).accepted  # A clear loser costs nothing more.
    assert first(run.score(10.5), ev.MeasurementRequested).stage == 2
    for score in (13.0, 10.0, 10.5):
        run.measure(score)
    verdict = first(run.measure(13.0), ev.GateDecided)
    assert verdict.best and verdict.reason.endswith("that stage now averages 12.0")


class Scores(Given):
    """A run with a floor, whose submissions get the evidence that the test gives."""

    def __init__(self, floor, direction="minimize"):
        super().__init__(task={"baseline": "make", "direction": direction})
        self.then(ev.StepProposed(worker="w0", calls=(ev.ToolCall(id="f", action=Submit(summary="floor")),)))
        self._evaluated(floor)
        self.then(ev.StepProposed(worker="w0"))

    def submit(self, **evidence):
        self.reply(Submit(summary="try"))
        return first(self._evaluated(evidence), ev.GateDecided)

    def _evaluated(self, evidence):
        name = f"t{self.state.seq}"
        facts = {"tree": name, "artifact": name, "artifact_kind": "file", "summary": "try", "usage": Usage()}
        return self.then(ev.Evaluated(worker="w0", evidence=Evidence(valid=True, **evidence), **facts))

    def end(self):
        self.then(ev.StopRequested())
        assert self.state.status == "ended"
        return self.state.claim

    def kinds(self):
        return {caution.kind for caution in current_cautions(self.state)} - {"sandbox"}


def test_a_gain_in_the_search_that_the_holdout_denies_is_worse():
    run = Scores({"score": 10, "holdout": 10, "std_error": 0.1})
    run.submit(score=6.7, holdout=11, std_error=0.1)
    assert claim_sentence(run.state).startswith("Not yet confirmed")
    assert current_claim(run.state).verdict == "unclear"
    claim = run.end()
    assert (claim.verdict, claim.gain, claim.on) == ("worse", -1, "holdout")
    assert run.kinds() == {"gap"}


def test_pairs_show_a_gain_that_each_scores_own_error_hides():
    rows = [random.Random(n).gauss(10, 5) for n in range(50)]
    better = [row - 0.2 + random.Random(-n).gauss(0, 0.05) for n, row in enumerate(rows)]
    verdicts = []
    for paired in (True, False):
        run = Scores({"score": fmean(rows), "std_error": 0.7, "cases": tuple(rows) * paired})
        gate = run.submit(score=fmean(better), std_error=0.7, cases=tuple(better) * paired)
        verdicts.append((gate.within_noise, run.end().verdict))
    assert verdicts == [(False, "better"), (True, "unclear")]


def test_many_tries_on_the_search_rows_widen_the_interval():
    widths = []
    for tries in (1, 4):
        run = Scores({"score": 10, "std_error": 1})
        for number in range(tries):
            run.submit(score=6 + number, std_error=1)
        claim = run.end()
        widths.append(claim.high - claim.low)
    assert widths[1] > 1.2 * widths[0]


def test_a_zero_standard_error_switches_no_warning_off():
    run = Scores({"score": 0.9, "holdout": 0.9, "std_error": 0.05}, "maximize")
    run.submit(score=1.0, holdout=0.6, std_error=0)
    assert run.kinds() == {"perfect", "gap"}
    run = Scores({"score": 0.95, "std_error": 0.05}, "maximize")
    run.submit(score=1.0, std_error=0)
    assert run.end().verdict == "unclear"


def test_a_caution_about_a_stage_goes_once_another_is_best():
    run = Scores({"score": 0.5, "std_error": 0.02, "chance": 0.5}, "maximize")
    assert run.kinds() == {"chance"}
    run.submit(score=0.8, std_error=0.02, chance=0.5)
    assert run.kinds() == set()


def test_a_withdrawal_takes_the_descendants_and_the_claim_with_it():
    run = Scores({"score": 10})
    for score in (9, 2, 1):
        run.submit(score=score)
    assert run.end().gain == 9
    run.then(ev.WithdrawalRequested(stage=3, reason="a leak"))
    assert set(run.state.withdrawn) == {3, 4}
    assert (run.state.status, run.state.best_number, run.state.claim.gain) == ("ended", 2, 1)
