"""When a submission is measured again, and what its measurements say.

The first valid result is measured a few times, to learn the noise. After that, a result that trails is
dropped at once and one that leads clearly is taken at once. Only an unsure lead is raced: it and its rival
are measured in turn, on the same new seeds and the same lease, until the lead is gone or passes one
standard error. That bar is low on purpose. A false stage costs little, as the claim measures afresh.

A rival with a single score may have been lucky, and would then block real gains. So the first result that
comes close behind it is raced too.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from eventflow.core import events as ev
from eventflow.core import leases, noise
from eventflow.core.budget import charge_usage, overdue, research_deadline_ms
from eventflow.core.estimates import mean, same, t_quantile
from eventflow.core.noise import Duel, Sample, scores_of
from eventflow.core.values import gain

if TYPE_CHECKING:
    from eventflow.core.stages import Stage
    from eventflow.core.state import RunState, Worker

_NOISE_SAMPLES = 3
_DRIFT = 3  # The most that a machine's load is taken to stretch a timing by.


class Submission(msgspec.Struct, kw_only=True):
    """A result, from its request until the gate's verdict."""

    request: ev.EvaluationRequested
    lease_seq: int
    evaluated: ev.Evaluated | None = None
    evaluation_seq: int = 0
    alone: list[Sample] = []  # Its first measurement, and those from which the noise was learned.
    rival: int | None = None  # The stage that it races.
    opening_lead: float = 0.0
    race: Duel = msgspec.field(default_factory=Duel)
    problem: str | None = None  # Why one of its later measurements failed.
    cut_short: bool = False

    @property
    def scores(self) -> list[float]:
        return scores_of(self.alone + self.race.own)


class Lead(NamedTuple):
    gain: float
    error: float
    no_effect: bool  # It scored just what the other did on every seed that both have had.


def submission_of(worker: Worker) -> Submission:
    assert worker.submission is not None
    return worker.submission


def counted_scores(state: RunState, submission: Submission) -> list[float]:
    """Those behind a submission's figure. Of timings, only the ones that were taken beside the rival's."""
    raced = scores_of(submission.race.own) if state.task.basis == "timed" else []
    return raced or submission.scores


def first_seed(state: RunState, worker: Worker) -> int:
    """A seed that the rival has had, so that a change with no effect shows as such at no further cost."""
    if noise.repeats(state) == 1:
        return state.options.seed
    rival = state.stage(state.branch(worker).rival) or state.best
    seeds = [one.seed for one in state.samples[rival.number] if one.seed is not None] if rival else []
    if not seeds or not noise.is_noisy(state):
        return noise.new_seed(state)
    return seeds[state.branch(worker).attempts % len(seeds)]


def lead_over(state: RunState, submission: Submission, stage: Stage) -> Lead:
    direction = state.task.direction
    spread = noise.std_dev(state, stage.score)
    pairs = submission.race.pairs() if stage.number == submission.rival else []
    if not pairs:
        counts = (len(submission.scores), len(state.samples[stage.number]))
        return Lead(
            gain=gain(direction, mean(submission.scores), noise.level(state, stage)),
            error=spread * math.sqrt(sum(1 / count for count in counts)),
            no_effect=noise.scored_alike(state, stage, submission.alone[0]),
        )
    # Within a race the rival's older scores are left out, since a machine's speed drifts.
    scores = [(one.score or 0.0, other.score or 0.0) for one, other in pairs]
    leads = [gain(direction, one, other) for one, other in scores]
    if state.task.basis != "timed":
        leads.insert(0, submission.opening_lead)
    return Lead(
        gain=mean(leads),
        error=spread * math.sqrt(2 / len(leads)),
        no_effect=all(same(one, other) for one, other in scores),
    )


def may_be_accepted(state: RunState, worker: Worker, score: float) -> bool:
    """False if a first measurement with this score is sure to be rejected."""
    rivals = [state.stage(state.branch(worker).rival), state.best]
    return any(one is None or _contests(state, score, one) for one in rivals)


def _contests(state: RunState, score: float, stage: Stage) -> bool:
    return gain(state.task.direction, score, noise.level(state, stage)) > -_doubt(state, stage)


def _doubt(state: RunState, stage: Stage) -> float:
    """How far a first score may trail a stage and still race it: one standard error, or nothing."""
    measured_once = noise.is_noisy(state) and len(state.samples[stage.number]) == 1
    return noise.std_dev(state, stage.score) * math.sqrt(2) if measured_once else 0.0


def wins(state: RunState, lead: Lead) -> bool:
    return not lead.no_effect and lead.gain > max(lead.error, state.policy.least_gain)


def next_step(state: RunState, worker: Worker) -> ev.Event | None:
    """What must be measured or said before a verdict on a valid result; None when the gate can decide."""
    submission = submission_of(worker)
    if noise.repeats(state) == 1 or submission.problem:
        return None
    if not state.noise.learned:
        wanted = min(noise.repeats(state), _NOISE_SAMPLES)
        if len(submission.alone) < wanted and _may_measure(state, worker, 1):
            return _request(state, worker, "noise", None, own=True)
        if len(submission.alone) > 1:
            return ev.NoiseLearned(
                worker=worker.name, std_dev=noise.std_dev(state), measurements=len(submission.alone)
            )
        return None
    rival = _rival(state, worker) if noise.is_noisy(state) else None
    if rival is None:
        return None
    half_done = submission.race.open_seed is not None
    if not (half_done or _unsure(state, submission, rival)):
        return None
    if not _may_measure(state, worker, 1 if half_done else 2):
        return None
    return _request(state, worker, "race", rival, own=submission.race.own_turn(own_starts=False))


def _rival(state: RunState, worker: Worker) -> Stage | None:
    """The best stage of all if the result contests it, as no one becomes best by luck. Else the branch's."""
    submission = submission_of(worker)
    if submission.rival:
        return None if submission.rival in state.withdrawn else state.stage(submission.rival)
    if state.best and _contests(state, mean(submission.scores), state.best):
        return state.best
    return state.stage(state.branch(worker).rival)


def _unsure(state: RunState, submission: Submission, rival: Stage) -> bool:
    if len(submission.scores) >= noise.repeats(state):
        return False
    lead = lead_over(state, submission, rival)
    if state.task.basis == "timed" and not submission.race.own:
        # The rival was timed earlier, perhaps on a busier or a quieter machine.
        return 1 / _DRIFT < mean(submission.scores) / noise.level(state, rival) < _DRIFT
    if lead.no_effect:
        return False
    least_gain = state.policy.least_gain
    if submission.race.pairs():
        return least_gain < lead.gain <= lead.error
    return least_gain - _doubt(state, rival) < lead.gain <= lead.error * t_quantile(state.noise.degrees)


def must_conclude(state: RunState, worker: Worker) -> bool:
    """Whether the verdict is wanted now, on the measurements that there are."""
    deadline_ms = research_deadline_ms(state)
    if deadline_ms is not None and state.clock_ms >= deadline_ms:
        return True
    return state.stop_asked or worker.next_branch.rewind is not None


def _may_measure(state: RunState, worker: Worker, count: int) -> bool:
    submission = submission_of(worker)
    assert submission.evaluated is not None
    if submission.cut_short or must_conclude(state, worker) or (state.status == "closing" and overdue(state)):
        return False
    deadline_ms = research_deadline_ms(state)
    needed_ms = count * submission.evaluated.usage.elapsed_ms
    return deadline_ms is None or state.clock_ms + needed_ms <= deadline_ms


def _request(
    state: RunState, worker: Worker, purpose: ev.MeasuredFor, rival: Stage | None, *, own: bool
) -> ev.MeasurementRequested:
    submission = submission_of(worker)
    measured = None if own else rival
    seed = submission.race.open_seed
    pool = state.setup.pool  # A resume may have brought fewer cores.
    return ev.MeasurementRequested(
        worker=worker.name,
        purpose=purpose,
        tree=measured.tree if measured else submission.request.tree,
        stage=measured.number if measured else None,
        rival=rival.number if rival else None,
        seed=noise.new_seed(state) if seed is None else seed,
        cpus=min(submission.request.cpus, len(pool.cpus)),
        gpus=min(submission.request.gpus, len(pool.gpus)),
    )


def begin_measurement(state: RunState, worker: Worker, event: ev.MeasurementRequested) -> None:
    submission = submission_of(worker)
    if event.rival and submission.rival is None:
        submission.opening_lead = lead_over(state, submission, state.stages[event.rival - 1]).gain
        submission.rival = event.rival
    if submission.lease_seq not in state.lease_requests:  # It was given back for a pause.
        submission.lease_seq = state.seq
        leases.request_lease(state, worker.name, event.cpus, event.gpus)


def end_measurement(state: RunState, worker: Worker, event: ev.Measured) -> None:
    submission = submission_of(worker)
    sample = noise.sample_of(event)
    charge_usage(state, worker, event.usage)
    if event.stage:
        noise.add_sample(state, event.stage, submission.race.theirs, sample)
        submission.cut_short = event.score is None
        return
    if event.score is None:
        submission.problem = f"on seed {event.seed}, {event.problem}"
        return
    # The first score is what got it into the race, so it would overstate the noise.
    samples = submission.race.own if event.purpose == "race" else submission.alone
    noise.count_score(state, scores_of(samples), event.score)
    samples.append(sample)
