"""What the run knows of its measurements' noise, and the seeds that it measures on."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING
from zlib import crc32

import msgspec

from eventflow.core import events as ev
from eventflow.core.estimates import mean, same, sum_of_squares
from eventflow.core.values import Value, gain

if TYPE_CHECKING:
    from eventflow.core.stages import Stage
    from eventflow.core.state import RunState

_ALIKE = 3  # Scores within this factor of each other are taken to have the same spread.
_FEWEST_LOCAL_DEGREES = 3
_SURELY_POSITIVE = 5  # In standard deviations.


class Sample(Value, frozen=True, kw_only=True):
    """One measurement."""

    seed: int | None
    score: float | None  # None if it failed.
    holdout: float | None = None


class Noise(msgspec.Struct, kw_only=True):
    """The spread of one tree's score from seed to seed, pooled over all trees that were measured again."""

    learned: bool = False
    squares: float = 0.0  # For timings, as shares of each tree's mean.
    degrees: int = 0
    first_mean: float = 0.0  # Of the scores that it was learned from.
    first_std_dev: float = 0.0


class Duel(msgspec.Struct, kw_only=True):
    """Two trees that are measured in turn, each pair of measurements on one new seed."""

    own: list[Sample] = []
    theirs: list[Sample] = []

    @property
    def open_seed(self) -> int | None:
        """The seed of a pair that is half done."""
        if len(self.own) == len(self.theirs):
            return None
        return max(self.own, self.theirs, key=len)[-1].seed

    def own_turn(self, *, own_starts: bool) -> bool:
        """The order changes from pair to pair, so that a machine that drifts favours neither."""
        if len(self.own) != len(self.theirs):
            return len(self.own) < len(self.theirs)
        return own_starts == (len(self.own) % 2 == 0)

    def pairs(self) -> list[tuple[Sample, Sample]]:
        """Those in which both measurements succeeded."""
        both = zip(self.own, self.theirs, strict=False)
        return [(one, other) for one, other in both if one.score is not None and other.score is not None]


def sample_of(measured: ev.Measured) -> Sample:
    return Sample(seed=measured.seed, score=measured.score, holdout=measured.holdout)


def scores_of(samples: list[Sample]) -> list[float]:
    return [sample.score for sample in samples if sample.score is not None]


def repeats(state: RunState) -> int:
    """The most times that one candidate is measured. Only a command that eventflow runs can be repeated."""
    return (state.options.repeats or state.task.repeats) if state.task.rebuild else 1


def std_dev(state: RunState, score: float | None = None) -> float:
    """Of one measurement near `score`, or else near the best. A faster program's time varies less."""
    noise = state.noise
    spread = math.sqrt(noise.squares / noise.degrees) if noise.degrees else 0.0
    near = score or (state.best.score if state.best else noise.first_mean)
    if state.task.basis != "timed":
        return _local_std_dev(state, near) or _scaled_std_dev(state, near) or spread
    return spread * near


def _scaled_std_dev(state: RunState, score: float) -> float:
    """Until it is measured, a positive score that has improved manyfold is taken to vary in proportion.

    For a score that has risen, that may be too much. But a wide guess brings races, which put it right.
    Zero for any other score.
    """
    first = state.noise.first_mean
    spread = state.noise.first_std_dev
    has_a_true_zero = first > _SURELY_POSITIVE * spread and score > 0
    improved = gain(state.task.direction, score, first) > 0
    return spread * score / first if has_a_true_zero and improved and not alike(score, first) else 0.0


def measured_near(state: RunState, score: float) -> bool:
    """Whether `std_dev` rests on scores of about that size."""
    if state.task.basis == "timed" or alike(score, state.noise.first_mean):
        return True
    return _local_std_dev(state, score) > 0


def alike(score: float, other: float) -> bool:
    return abs(score) <= _ALIKE * abs(other) and abs(other) <= _ALIKE * abs(score)


def _local_std_dev(state: RunState, score: float) -> float:
    """A loss that has fallen manyfold has another spread. Zero until stages of that size have shown it."""
    if alike(score, state.noise.first_mean):
        return 0.0
    groups = [scores_of(state.samples[one.number]) for one in state.stages if alike(one.score, score)]
    degrees = sum(len(scores) - 1 for scores in groups)
    return math.sqrt(sum(map(sum_of_squares, groups)) / degrees) if degrees >= _FEWEST_LOCAL_DEGREES else 0.0


def count_score(state: RunState, earlier: list[float], score: float) -> None:
    """Learn from one more score of a tree that has had the `earlier` ones."""
    if not earlier:
        return
    noise = state.noise
    scores = [*earlier, score]
    unit = mean(scores) if state.task.basis == "timed" else 1.0
    noise.squares += max(sum_of_squares(scores) - sum_of_squares(earlier), 0.0) / (unit * unit)
    noise.degrees += 1
    if not noise.learned:
        noise.first_mean = mean(scores)
        noise.first_std_dev = math.sqrt(noise.squares / noise.degrees)


def is_noisy(state: RunState) -> bool:
    return repeats(state) > 1 and state.noise.squares > 0


def is_deterministic(state: RunState) -> bool:
    return repeats(state) > 1 and state.noise.learned and state.noise.squares == 0


def new_seed(state: RunState) -> int:
    """One that the run has not used, and that is unlike the small seeds that a researcher tries."""
    earlier = state.setup.inheritance.run if state.setup.inheritance else ""  # Its seeds chose the floor.
    return crc32(f"{earlier}{state.options.seed} {state.seq}".encode()) % 1_000_000_000


def level(state: RunState, stage: Stage) -> float:
    """The estimate that others must beat. It leaves out a lucky first score that a race put right."""
    return mean(scores_of(state.samples[stage.number]))


def add_sample(state: RunState, stage: int, side: list[Sample], sample: Sample) -> None:
    """`side` is the stage's side of a duel. Older timings differ by drift, which pairs cancel out."""
    if sample.score is not None:
        earlier = side if state.task.basis == "timed" else state.samples[stage]
        count_score(state, scores_of(earlier), sample.score)
        state.samples[stage].append(sample)
    side.append(sample)


def scored_alike(state: RunState, stage: Stage, sample: Sample) -> bool:
    """Whether a stage got this very score on the same seed."""
    assert sample.score is not None
    known = [one for one in state.samples[stage.number] if one.seed == sample.seed]
    return any(same(score, sample.score) for score in scores_of(known))


def on_noise_learned(state: RunState, event: ev.NoiseLearned) -> None:
    state.noise.learned = True


def claim_pairs(state: RunState) -> int:
    """How often the best stage and the floor are each measured at the end."""
    return max(repeats(state), 3)


def claim_ms(state: RunState) -> int:
    """How long those measurements should take."""
    best = state.best
    floor = state.floor_to_beat
    if repeats(state) == 1 or best is None or floor is None:
        return 0
    if is_deterministic(state):
        return best.scoring_ms * 3 // 2
    return claim_pairs(state) * (best.scoring_ms + floor.scoring_ms) * 6 // 5
