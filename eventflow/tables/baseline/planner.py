"""Chooses the baseline's next step: a draft of each family, then tuning of the leader, then a stack.

Nothing is remembered between turns. A trial's name holds its family and its effort, as in
`boosting: 5 folds`, so the trials alone say what was tried and how fast this machine is.
"""

import json
import re
from importlib.resources import files
from typing import Any, Literal, NamedTuple, cast

from eventflow.core.actions import Action, Bash, Borrow, ChooseAnchor, Finish, Submit, WriteFile
from eventflow.core.trials import Trial
from eventflow.core.values import Direction, Value
from eventflow.tables.baseline.ideas import FAMILIES, START_S, Idea, Shape, catalogue

COMMAND = "python train.py"
SCRIPT = '''"""{summary}."""

import gc
from functools import partial

gc.set_threshold(200_000)  # Collecting takes a fifth of the time that the imports do.

from solution import models
from solution.run import Model, run

MODELS = {{
{models}}}

run(MODELS, {options})
gc.freeze()  # For a quick exit.
'''
PREDICTOR = '''"""Predicts with the model that train.py has saved."""

from solution.fitted import load

predict = load().predict
'''
TRIAL_S = START_S + 0.8  # What a trial costs beside its models: starting, storing and scoring.
TRIAL_SHARE = 0.15  # Of the whole time, the most that one family may take.
MOST_DRAFTS = 4  # The other families are tried only in the stack.
LONG_RUN_S = 150  # Here the trials' own cost is small, so the families get them even if not all ideas fit.


class Situation(Value, frozen=True, kw_only=True):
    """What the planner is told."""

    purpose: Literal["act", "anchor"]  # An anchor turn follows `finish`, or one of ESTRA's own triggers.
    branch: int
    direction: Direction
    trials: tuple[Trial, ...]
    time_left_ms: int  # For research; the final rerun has time of its own.
    cpus: int
    seed: int
    withdrawn: tuple[int, ...] = ()


class Proposal(Value, frozen=True, kw_only=True):
    """The next tool calls. No calls in an `act` turn means that the ideas are spent, for now."""

    actions: tuple[Action, ...] = ()
    idea: str | None = None  # Set when the calls try an idea; they then end in `submit`.
    short_of_time: bool = False  # Ideas are left, but none fits the time.
    conclusive: bool = False


class Plan(NamedTuple):
    # A family, or that with "-tuned"; "stack"; or "glance": the first idea, cut down for a quick result.
    name: str
    members: tuple[Idea, ...]
    folds: int
    rows: int
    seconds: int = 0  # A stack's time limit.

    @property
    def family(self) -> str:
        return self.members[0].family if self.name == "glance" else self.name.removesuffix("-tuned")

    @property
    def theme(self) -> str:
        """Plans with the same theme share a branch."""
        return self.family if self.name == "glance" else self.name


class Planner:
    def __init__(self, columns: dict[str, Any], situation: Situation) -> None:
        self.situation = situation
        self.shape = Shape(columns)
        self.ideas = catalogue(self.shape)
        self.threads = max(1, situation.cpus) if self.shape.cells > 300_000 else 1
        self.past = [(trial, plan) for trial in situation.trials if (plan := self.parse_plan(trial.idea))]
        sign = 1 if situation.direction == "minimize" else -1
        scored = (pair for pair in self.past if pair[0].score is not None)
        self.ranked = sorted(scored, key=lambda pair: sign * cast(float, pair[0].score))
        self.theme = next(
            (plan.theme for trial, plan in self.past[::-1] if trial.branch == situation.branch), None
        )
        self.left_s = situation.time_left_ms / 1000
        self.total_s = self.left_s + sum(trial.elapsed_ms for trial in situation.trials) / 1000

    def members(self, name: str) -> tuple[Idea, ...]:
        """A family's draft is its first idea, and its tuning has them all."""
        if name in ("stack", "glance"):
            return tuple(self.ideas if name == "stack" else self.ideas[:1])
        family = tuple(idea for idea in self.ideas if idea.family == name.removesuffix("-tuned"))
        return family if name.endswith("-tuned") else family[:1]

    def parse_plan(self, name: str) -> Plan | None:
        """The plan behind a trial's name, or None if the trial is not the baseline's."""
        match = re.fullmatch(r"([\w-]+): (\d+) folds?(?:, (\d+) rows)?(?:, (\d+) s)?", name)
        if not match or not (members := self.members(match[1])):
            return None
        return Plan(match[1], members, int(match[2]), int(match[3] or self.shape.rows), int(match[4] or 0))

    def is_spent(self, name: str) -> bool:
        """Whether a plan has been tried. One that was interrupted gets a second try."""
        statuses = [trial.status for trial, plan in self.past if plan.name == name]
        return statuses not in ([], ["interrupted"])

    def nominal_s(self, plan: Plan) -> float:
        share = plan.rows / self.shape.rows * self.shape.targets
        return self.shape.reading_s(plan.rows) + share * sum(
            idea.seconds(plan.folds) for idea in plan.members
        )

    def expected_s(self, plan: Plan) -> float:
        """The nominal time, corrected by how long earlier trials took."""
        timed = [
            (trial, past)
            for trial, past in self.past
            if trial.status in ("scored", "timed_out") and len(past.members) == 1
        ]
        if not timed:
            return self.nominal_s(plan)
        # A trial that was cut off would have taken longer still, so its time counts double.
        taken_s = sum(
            trial.elapsed_ms / 1000 * (2 if trial.status == "timed_out" else 1) for trial, _ in timed
        )
        slowness = taken_s / sum(self.nominal_s(past) for _, past in timed)
        return self.nominal_s(plan) * max(0.3, slowness)

    def efforts(self, name: str) -> list[Plan]:
        """Ways to try a plan, the most thorough first."""
        rows = self.shape.rows
        counts = [1]
        if rows < 20_000:
            counts = [5, 3, 1]
        elif rows < 100_000:
            counts = [3, 1]
        samples = [rows >> halvings for halvings in range(1, (rows // 1000).bit_length())]
        members = self.members(name)
        return [Plan(name, members, folds, rows) for folds in counts] + [
            Plan(name, members, 1, sample) for sample in samples
        ]

    def first_plan(self) -> Plan:
        """Its effort is that of all later plans, as only scores for the same rows can be stacked."""
        efforts = self.efforts(self.ideas[0].family)
        for plan in efforts:
            # Folds give way to other models sooner than rows do.
            share = TRIAL_SHARE if plan.folds > 1 else 2.5 * TRIAL_SHARE
            if self.expected_s(plan) <= min(0.7 * self.left_s, START_S + share * self.total_s):
                return plan
        return efforts[-1] if efforts[-1].rows < self.shape.rows else efforts[0]

    def next_plan(self) -> Plan | None:
        if self.left_s < START_S:
            return None
        if self.is_spent("stack"):
            return self.longer_stack()
        first = next((plan for _, plan in self.past if plan.name != "glance"), None) or self.first_plan()
        if not self.past and len(self.ideas) > 1 and self.expected_s(first) > 5:
            glances = self.efforts("glance")
            return next((plan for plan in glances if self.expected_s(plan) <= 4), glances[-1])
        if not self.is_spent(first.name):
            return first

        def planned(name: str) -> Plan:
            return first._replace(name=name, members=self.members(name))

        stack = planned("stack")._replace(seconds=int(self.left_s))
        families = list(dict.fromkeys(idea.family for idea in self.ideas))
        is_waiting = any(trial.status == "running" for trial, _ in self.past)
        plans = [planned(family) for family in families[:MOST_DRAFTS]]
        if self.ranked and not is_waiting and all("-tuned" not in plan.name for _, plan in self.ranked):
            tuning = planned(f"{self.ranked[0][1].family}-tuned")
            if len(tuning.members) > 1:
                plans.append(tuning)
        plans = [plan for plan in plans if not self.is_spent(plan.name)]
        tried = {idea for _, plan in self.ranked if plan.name != "glance" for idea in plan.members}
        rest = stack._replace(members=tuple(idea for idea in self.ideas if idea not in tried))
        # Otherwise the stack validates the other ideas itself, in one process, for as long as it may.
        if self.total_s > LONG_RUN_S or self.left_s > 1.3 * self.expected_s(rest) + TRIAL_S * len(plans):
            for plan in plans:
                if self.expected_s(plan) <= min(TRIAL_SHARE * self.total_s, 0.3 * self.left_s):
                    return plan
        # A stack is made once, so it waits for what other workers are still trying.
        if is_waiting or len(self.ideas) == 1 or self.left_s < 1.25 * self.expected_s(first):
            return None
        return stack

    def cut_stack_s(self) -> int | None:
        """The time limit of the last stack, if that may have left ideas out."""
        trial, plan = [(trial, plan) for trial, plan in self.past if plan.name == "stack"][-1]
        return (
            plan.seconds if trial.status != "running" and trial.elapsed_ms / 1000 > plan.seconds / 2 else None
        )

    def longer_stack(self) -> Plan | None:
        """For a run that has been resumed with more time."""
        earlier_s = self.cut_stack_s()
        if earlier_s is None or self.left_s < 2 * earlier_s + TRIAL_S:
            return None
        return self.first_plan()._replace(name="stack", members=tuple(self.ideas), seconds=int(self.left_s))

    def is_short_of_time(self) -> bool:
        if self.is_spent("stack"):
            return self.cut_stack_s() is not None
        return len(self.ideas) > 1 or not self.past

    def summary(self, plan: Plan) -> str:
        text = FAMILIES[plan.family]
        if plan.name.endswith("-tuned"):
            text = f"Combine {len(plan.members)} variants of the {plan.family} model"
        if plan.rows < self.shape.rows:
            return f"{text}, on {plan.rows:,} rows to save time"
        return f"{text}, validated briefly for a quick first result" if plan.name == "glance" else text

    def anchor(self, plan: Plan | None) -> ChooseAnchor:
        """A draft starts afresh, tuning goes on from its family's stage, and the stack from what is there."""
        if plan is None:
            return ChooseAnchor(
                anchor="best" if self.ranked else "current",
                action="continue",
                bottleneck="No untried idea fits the time.",
                plan="Keep the best result.",
            )
        summary = f"{self.summary(plan)}."
        if plan.name == "stack":
            bottleneck = "Each model makes errors of its own."
            return ChooseAnchor(anchor="current", action="redirect", bottleneck=bottleneck, plan=summary)
        stages = [trial.stage for trial, past in self.ranked if past.family == plan.family and trial.stage]
        if plan.name.endswith("-tuned") and stages:
            bottleneck = f"The {plan.family} family is strong but untuned."
            return ChooseAnchor(
                anchor=f"stage:{stages[0]}", action="continue", bottleneck=bottleneck, plan=summary
            )
        bottleneck = f"The {plan.family} family is still to be drafted."
        return ChooseAnchor(anchor="start", action="redirect", bottleneck=bottleneck, plan=summary)

    def borrowings(self) -> list[Action]:
        """What earlier stages have validated, for the stack."""
        stages = {
            f"validated/{idea.name}.pickle": trial.stage
            for trial, plan in self.past
            if trial.stage and trial.stage not in self.situation.withdrawn and plan.name != "glance"
            for idea in plan.members
        }
        return [Borrow(stage=stage, path=path, to=path) for path, stage in stages.items()]

    def script(self, plan: Plan) -> str:
        options = f"folds={plan.folds}, threads={self.threads}, seed={self.situation.seed % 2**31}"
        if plan.rows < self.shape.rows:
            options += f", rows={plan.rows}"
        if len(plan.members) > 1:
            seconds = 0.95 * self.left_s - 1 if plan.name == "stack" else 0.4 * self.left_s
            options += f", seconds={max(seconds, 1):.1f}"
        if self.shape.pictures:
            options += f", pictures={json.dumps(self.shape.pictures)}"
        models = ""
        for idea in plan.members:
            if idea.model:
                settings = ", ".join(filter(None, [f"models.{idea.model}", idea.arguments]))
                cost = f"{idea.seconds(plan.folds):.2g}"
                models += f'    "{idea.name}": Model(partial({settings}), "{idea.family}", cost={cost}),\n'
        return SCRIPT.format(summary=self.summary(plan), models=models, options=options)

    def attempt(self, plan: Plan) -> Proposal:
        name = f"{plan.name}: {plan.folds} {'folds' if plan.folds > 1 else 'fold'}"
        if plan.rows < self.shape.rows:
            name = f"{name}, {plan.rows} rows"
        if plan.seconds:
            name = f"{name}, {plan.seconds} s"
        library = (files("eventflow.tables.baseline") / "solution").iterdir()
        texts = {
            f"solution/{file.name}": file.read_text("utf-8")
            for file in sorted(library, key=lambda file: file.name)
            if file.name.endswith(".py") and (file.name != "images.py" or self.shape.pictures)
        }
        texts |= {"predict.py": PREDICTOR, "train.py": self.script(plan)}
        actions: list[Action] = [WriteFile(path=path, content=text) for path, text in texts.items()]
        if plan.name == "stack":
            actions += self.borrowings()
        timeout_s = self.left_s
        if len(plan.members) == 1:
            timeout_s = min(timeout_s, max(30, 4 * self.expected_s(plan), TRIAL_SHARE * self.total_s))
        # A failed script must not leave an earlier idea's predictions to be scored as its own.
        command = f"rm -f submission.csv && {COMMAND} --trial"
        actions.append(Bash(command=command, timeout=int(timeout_s * 10) / 10, gpus=0))
        actions.append(Submit(summary=self.summary(plan), command=COMMAND))
        return Proposal(actions=tuple(actions), idea=name, conclusive=plan.name == "stack")


def propose(columns: dict[str, Any], situation: Situation) -> Proposal:
    """The next tool calls, given the parsed data/columns.json and what has been tried."""
    planner = Planner(columns, situation)
    plan = planner.next_plan()
    if situation.purpose == "anchor":
        return Proposal(actions=(planner.anchor(plan),))
    if plan is None:
        return Proposal(short_of_time=planner.is_short_of_time())
    if planner.theme is None or planner.theme == plan.theme:
        return planner.attempt(plan)
    best = next((trial.score for trial, _ in planner.ranked if trial.branch == situation.branch), None)
    found = "gave no valid result" if best is None else f"scored {best:.5g} at best"
    return Proposal(actions=(Finish(reason=f"The {planner.theme} branch {found}."),))
