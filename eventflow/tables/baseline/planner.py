"""Chooses the baseline's next step: a draft of each family, then tuning of the leaders, then a stack.

Nothing is remembered between turns. A trial's name holds its idea and its effort, as in
`boosting, 5 folds`, so the trials alone say what was tried and how fast this machine is.
"""

import json
import re
from importlib.resources import files
from typing import Any, Literal, NamedTuple, cast

from eventflow.core.actions import Action, Bash, ChooseAnchor, Finish, Submit, WriteFile
from eventflow.core.trials import Trial
from eventflow.core.values import Direction, Value
from eventflow.tables.baseline.ideas import IDEAS, START_S, Idea, Shape, catalogue

COMMAND = "python train.py"
LIBRARY = ("__init__.py", "table.py", "problem.py", "models.py", "run.py")
SCRIPT = '''"""{summary}."""

from solution import models
from solution.run import run

MODELS = {{
{models}}}

run(MODELS, {options})
'''


class Situation(Value, frozen=True, kw_only=True):
    """What the planner is told."""

    purpose: Literal["act", "anchor"]  # An anchor turn follows `finish`, or one of ESTRA's own triggers.
    branch: int
    direction: Direction
    trials: tuple[Trial, ...]
    time_left_ms: int  # For research; the final rerun has time of its own.
    cpus: int
    seed: int


class Proposal(Value, frozen=True, kw_only=True):
    """The next tool calls. No calls in an `act` turn means that the ideas are spent, for now."""

    actions: tuple[Action, ...] = ()
    idea: str | None = None  # Set when the calls try an idea; they then end in `submit`.
    short_of_time: bool = False  # Ideas are left, but none fits the time.


class Plan(NamedTuple):
    name: str  # An idea's, "stack", or "glance": the first idea, cut down to give a result within seconds.
    members: tuple[Idea, ...]
    folds: int
    rows: int

    @property
    def theme(self) -> tuple[str, bool]:
        """The family, and whether this is a draft of it. Plans with the same theme share a branch."""
        if self.name == "stack":
            return "stack", False
        return self.members[0].theme


class Planner:
    def __init__(self, columns: dict[str, Any], situation: Situation) -> None:
        self.situation = situation
        self.shape = Shape(columns)
        self.ideas = catalogue(self.shape)
        self.threads = max(1, situation.cpus) if self.shape.rows * self.shape.width > 300_000 else 1
        self.past = [(trial, plan) for trial in situation.trials if (plan := self.parse_plan(trial.idea))]
        sign = 1 if situation.direction == "minimize" else -1
        scored = (pair for pair in self.past if pair[0].score is not None)
        self.ranked = sorted(scored, key=lambda pair: sign * cast(float, pair[0].score))
        self.theme = next(
            (plan.theme for trial, plan in self.past[::-1] if trial.branch == situation.branch), None
        )
        self.left_s = situation.time_left_ms / 1000
        # The final rerun gets a fifth of the whole time, and should have room for any one trial. Only the
        # model after a glance may take more: one good model matters more than its rerun.
        share = 0.4 if [plan.name for _, plan in self.past] == ["glance"] else 0.15
        total_s = self.left_s + sum(trial.elapsed_ms for trial in situation.trials) / 1000
        self.allowance_s = min(0.7 * self.left_s, max(share * total_s, 6))

    def parse_plan(self, name: str) -> Plan | None:
        """The plan behind a trial's name, or None if the trial is not the baseline's."""
        if not (match := re.fullmatch(r"([\w-]+), (\d+) folds?(?:, (\d+) rows)?", name)):
            return None
        members = self.ideas[:1] if match[1] == "glance" else [i for i in self.ideas if i.name == match[1]]
        plan = Plan(match[1], tuple(members), int(match[2]), int(match[3] or self.shape.rows))
        return plan if members or plan.name == "stack" else None

    def is_spent(self, name: str) -> bool:
        """Whether an idea has been tried. One that was interrupted gets a second try."""
        statuses = [trial.status for trial, plan in self.past if plan.name == name]
        return statuses not in ([], ["interrupted"])

    def nominal_s(self, plan: Plan) -> float:
        share = plan.rows / self.shape.rows * self.shape.targets
        work_s = sum(idea.setup_s + idea.fit_s * (0.8 * plan.folds + 0.6) for idea in plan.members)
        return self.shape.reading_s(plan.rows) + share * work_s

    def expected_s(self, plan: Plan) -> float:
        """The nominal time, corrected by how long earlier trials took: those of the same families, if any."""
        timed = [
            (trial, past)
            for trial, past in self.past
            if trial.status in ("scored", "timed_out") and past.members
        ]
        if not timed:
            return self.nominal_s(plan)
        families = {idea.family for idea in plan.members}
        if related := [(trial, past) for trial, past in timed if past.theme[0] in families]:
            timed = related
        # A trial that was cut off would have taken longer still, so its time counts double.
        taken_s = sum(
            trial.elapsed_ms / 1000 * (2 if trial.status == "timed_out" else 1) for trial, _ in timed
        )
        slowness = taken_s / sum(self.nominal_s(past) for _, past in timed)
        return self.nominal_s(plan) * max(0.3, slowness)

    def efforts(self, name: str, idea: Idea) -> list[Plan]:
        """Ways to try an idea, the most thorough first."""
        rows = self.shape.rows
        counts = [1]
        if rows < 20_000:
            counts = [5, 3, 1]
        elif rows < 100_000:
            counts = [3, 1]
        samples = [rows >> halvings for halvings in range(1, (rows // 1000).bit_length())]
        on_all_rows = [Plan(name, (idea,), folds, rows) for folds in counts]
        on_samples = [Plan(name, (idea,), 1, sample) for sample in samples]
        return on_all_rows + on_samples

    def stack(self, folds: int) -> Plan | None:
        """The best model, and as many of the next best as there is time to run again."""
        plans = [plan for _, plan in self.ranked if plan.name not in ("glance", "stack")]
        if not plans or self.is_spent("stack"):
            return None
        stack = plans[0]._replace(name="stack", members=(), folds=min(folds, plans[0].folds))
        most = 4 if self.shape.small else 8
        for plan in plans:
            larger = stack._replace(members=stack.members + plan.members)
            repeats = self.shape.small and any(each.model == plan.members[0].model for each in stack.members)
            fits = len(larger.members) <= most and self.expected_s(larger) <= self.allowance_s
            if fits and not repeats:
                stack = larger
        if len(stack.members) > 1 and stack.members[0] in plans[0].members:
            return stack
        return None

    def queue(self) -> list[Idea]:
        """Untried drafts, then the untried improvements of the leading families."""
        leaders = list(dict.fromkeys(plan.theme[0] for _, plan in self.ranked))
        ideas = [idea for idea in self.ideas if idea.draft]
        for family in leaders[: 2 if self.shape.small else 3]:
            variants = [idea for idea in self.ideas if idea.family == family and not idea.draft]
            ideas += variants[:1] if self.shape.small else variants
        # A worker keeps to its own branch's theme, and leaves other workers theirs, so branches stay few.
        taken = {plan.theme for trial, plan in self.past if trial.status == "running"}
        ideas.sort(key=lambda idea: (idea.theme != self.theme, idea.theme in taken))
        return [idea for idea in ideas if not self.is_spent(idea.name)]

    def next_plan(self) -> Plan | None:
        if self.left_s < START_S:
            return None
        if not self.past:
            glances = self.efforts("glance", self.ideas[0])
            quick = [plan for plan in glances if self.expected_s(plan) <= min(4, self.allowance_s)]
            if glances[0] not in quick and len(self.ideas) > 1:
                return quick[0] if quick else glances[-1]
        # More members are worth more than more folds.
        stack = max(self.stack(5), self.stack(3), key=lambda plan: len(plan.members) if plan else 0)
        reserve_s = 1.5 * self.expected_s(stack) if stack and len(stack.members) > 2 else 0
        limit_s = min(self.allowance_s, self.left_s - reserve_s)
        # A model of a much smaller sample than the best one's has no chance.
        least_rows = self.ranked[0][1].rows / 4 if self.ranked else 0
        for idea in self.queue():
            efforts = self.efforts(idea.name, idea)
            for plan in efforts:
                if plan.rows >= least_rows and self.expected_s(plan) <= limit_s:
                    return plan
            if not self.ranked:
                return efforts[-1]
        # A stack is made once, so it waits for what other workers are still trying.
        return None if any(trial.status == "running" for trial, _ in self.past) else stack

    def summary(self, plan: Plan) -> str:
        names = [idea.name for idea in plan.members]
        text = (
            f"Stack {', '.join(names)} on out-of-fold predictions" if len(names) > 1 else IDEAS[names[0]][1]
        )
        if plan.rows < self.shape.rows:
            return f"{text}, on {plan.rows:,} rows to save time"
        return f"{text}, validated briefly for a quick first result" if plan.name == "glance" else text

    def anchor(self, plan: Plan | None) -> ChooseAnchor:
        """A draft starts afresh. Anything else goes on from its family's best stage, or else the run's."""
        anchor = "best" if self.ranked else "current"
        if plan is None:
            bottleneck = "No untried idea fits the time."
            return ChooseAnchor(
                anchor=anchor, action="continue", bottleneck=bottleneck, plan="Keep the best result."
            )
        family, draft = plan.theme
        summary = f"{self.summary(plan)}."
        if draft:
            bottleneck = f"The {family} family is still to be drafted."
            return ChooseAnchor(anchor="start", action="redirect", bottleneck=bottleneck, plan=summary)
        for trial, past in self.ranked:
            if past.theme[0] == family and trial.stage is not None:
                anchor = f"stage:{trial.stage}"
                break
        if family == "stack":
            bottleneck = "Each model makes errors of its own."
        else:
            bottleneck = f"The {family} family is strong but untuned."
        return ChooseAnchor(anchor=anchor, action="continue", bottleneck=bottleneck, plan=summary)

    def attempt(self, plan: Plan) -> Proposal:
        unit = "folds" if plan.folds > 1 else "fold"
        name = f"{plan.name}, {plan.folds} {unit}"
        options = f"folds={plan.folds}, threads={self.threads}, seed={self.situation.seed % 2**31}"
        if plan.rows < self.shape.rows:
            name = f"{name}, {plan.rows} rows"
            options = f"{options}, rows={plan.rows}"
        library = list(LIBRARY)
        if self.shape.pictures:
            options += f", pictures={json.dumps(self.shape.pictures)}"
            library.append("images.py")
        if any(trial.branch == self.situation.branch for trial, _ in self.ranked):
            library = []  # An earlier trial of this branch ran with these files.
        models = ""
        for idea in plan.members:
            if idea.model:
                arguments = f"problem, {idea.arguments}" if idea.arguments else "problem"
                models += f'    "{idea.name}": lambda problem: models.{idea.model}({arguments}),\n'
        source = files("eventflow.tables.baseline") / "solution"
        texts = {f"solution/{file}": (source / file).read_text("utf-8") for file in library}
        texts["train.py"] = SCRIPT.format(summary=self.summary(plan), models=models, options=options)
        timeout_s = min(self.left_s, max(30, 4 * self.expected_s(plan), self.allowance_s))
        actions: list[Action] = [WriteFile(path=path, content=text) for path, text in texts.items()]
        # A failed script must not leave an earlier idea's predictions to be scored as its own.
        command = f"rm -f submission.csv && {COMMAND}"
        actions.append(Bash(command=command, timeout=int(timeout_s * 10) / 10, gpus=0))
        return Proposal(actions=(*actions, Submit(summary=self.summary(plan), command=COMMAND)), idea=name)


def propose(columns: dict[str, Any], situation: Situation) -> Proposal:
    """The next tool calls, given the parsed data/columns.json and what has been tried."""
    planner = Planner(columns, situation)
    plan = planner.next_plan()
    if situation.purpose == "anchor":
        return Proposal(actions=(planner.anchor(plan),))
    if plan is None:
        return Proposal(short_of_time=bool(planner.queue()))
    if planner.theme is None or planner.theme == plan.theme:
        return planner.attempt(plan)
    best = next((trial.score for trial, _ in planner.ranked if trial.branch == situation.branch), None)
    found = "gave no valid result" if best is None else f"scored {best:.5g} at best"
    return Proposal(actions=(Finish(reason=f"The {planner.theme[0]} branch {found}."),))
