"""The design's promises, checked against the events alone.

They keep books of their own and read nothing of the core's state, so they do not move with the code that
they guard.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from eventflow.core import events as ev

HEARTBEAT_MS = 5_000
OVERTIME_MS = 3_000
PAUSE_GRACE_MS = 3_000
LONGEST_WAIT_MS = 3_600_000
WAIT_SLACK_MS = 1_500_000  # For long heartbeats, and for other workers' commands ahead in the queue.
FILE_TOOLS = ("write_file", "edit_file", "borrow")


@dataclass
class WorkerBook:
    tree: str | None = None
    dirty: bool = False  # The workspace may differ from the tree.
    role: str | None = None
    specialist: bool = False
    stray: bool = False
    researcher: str | None = None
    to_beat: float | None = None
    measurements: int = 0  # Of its latest submission.
    commands: dict = field(default_factory=dict)
    open_calls: list = field(default_factory=list)
    waiting_since_ms: int | None = None


class Promises:
    def __init__(self, first):
        self.setup = first.setup
        self.seq = 1
        self.clock_ms = 0
        self.since_ms = 0  # When the run last started or resumed.
        self.researching = True
        self.sweeping = False
        self.workers = defaultdict(WorkerBook)
        self.leases = {}
        self.commands_run = set()
        self.answered = set()
        self.in_flight = set()
        self.calls = 0
        self.cost = 0.0
        self.evaluated = {}
        self.stages = []  # The researcher, artifact and score of each.
        self.parents = {}
        self.withdrawn = set()
        self.seeds_used = set()
        self.valid_artifacts = set()
        self.longest_command_ms = 0
        self.blend_owed = False
        self.reruns_owed = set()
        self.findings = {}
        self.redirects = set()  # Branches, since the run last ended.
        self.scored_branches = set()

    @property
    def options(self):
        return self.setup.options

    @property
    def commands(self):
        return [seq for worker in self.workers.values() for seq in worker.commands]

    def started(self, effect):
        if effect.kind == "command":
            assert effect.seq not in self.commands_run, "a command runs again by itself"
            assert effect.seq in self.leases, "a command runs without a lease"
            self.commands_run.add(effect.seq)
        if effect.kind in ("capture", "restore", "undo"):
            assert not self.sweeping, "a workspace is stored or rebuilt during a sweep"

    def settled(self):
        """Checked whenever the core has no more to decide."""
        for worker in self.workers.values():
            queued = [one for seq, one in worker.commands.items() if seq not in self.leases]
            holds_a_job = any(one.background for one in worker.commands.values())
            assert not holds_a_job or all(one.background for one in queued), "a worker waits for its own job"
            if worker.waiting_since_ms is not None and self.researching:
                waited_ms = self.clock_ms - worker.waiting_since_ms
                assert waited_ms <= LONGEST_WAIT_MS + WAIT_SLACK_MS, "a worker waits for ever"

    def see(self, event):
        assert event.clock_ms >= self.clock_ms, "time is refunded"
        self.seq += 1
        self.clock_ms = event.clock_ms
        self._keep_budgets(event)
        self._keep_leases(event)
        self._keep_the_run(event)
        self._keep_the_final_answer(event)
        self._keep_measurements(event)
        self._keep_withdrawals(event)
        self._keep_the_search(event)
        if event.worker:
            self._keep_the_workspace(event, self.workers[event.worker])
            self._keep_calls(event, self.workers[event.worker])
            self._keep_stages(event, self.workers[event.worker])

    def _keep_budgets(self, event):
        options = self.options
        match event:
            case ev.TurnRequested() if event.model:
                assert self.researching
                calls = self.calls + len(self.in_flight)
                assert calls < (options.max_calls or 10**9), "a call past --max-calls"
                assert self.cost < (options.max_cost or 10**9) - 1e-9, "a call past --max-cost"
                assert event.clock_ms < (options.time_ms or 10**12), "a call past --time"
            case ev.PromptSent():
                self.in_flight.add(event.worker)
            case ev.ModelReplied() | ev.ModelFailed():
                self.in_flight.discard(event.worker)
                if event.spend:
                    self.calls += 1
                    self.cost += event.spend.cost

    def _keep_leases(self, event):
        match event:
            case ev.LeaseGranted():
                self.leases[event.holder_seq] = event
                held = Counter(
                    (one.node, unit) for one in self.leases.values() for unit in one.cpus + one.gpus
                )
                assert max(held.values(), default=1) == 1, "a core or GPU is granted twice over"
            case ev.LeaseReleased():
                del self.leases[event.holder_seq]

    def _keep_the_run(self, event):
        match event:
            case ev.RunResumed():
                self.setup = event.setup
                self.since_ms = event.clock_ms
                self.researching = True
                for worker in self.workers.values():
                    worker.waiting_since_ms = None
            case ev.ResearchEnded() | ev.PauseRequested() | ev.CrashNoticed():
                self.researching = False
            case ev.GcRequested():
                self.sweeping = True
            case ev.GcFinished() | ev.WorkInterrupted(worker=None):
                self.sweeping = False
            case ev.RunPaused():
                self._halted(event, OVERTIME_MS + PAUSE_GRACE_MS + HEARTBEAT_MS)
            case ev.RunEnded():
                self._halted(event, OVERTIME_MS)
                for worker in self.workers.values():
                    assert len(worker.open_calls) == worker.specialist, (
                        "a call has no answer, and no specialist is at work on it"
                    )

    def _halted(self, event, slack_ms):
        assert not self.leases and not self.in_flight and not self.commands, "something outlives the run"
        if self.options.time_ms:
            limit_ms = max(self.options.time_ms, self.since_ms) + slack_ms
            assert event.clock_ms <= limit_ms, "the run overruns --time"

    def _keep_the_final_answer(self, event):
        match event:
            case ev.Blended():
                self.blend_owed = False
                members = [one.evaluation_seq for one in event.members if self.setup.task.has_test_rows]
                self.reruns_owed = {seq for seq in members if self.evaluated[seq].command}
            case ev.RerunRequested():
                assert not self.in_flight and not self.commands, "hidden labels are about during research"
            case ev.RerunFinished():
                self.reruns_owed.discard(event.evaluation_seq)
            case ev.RunEnded():
                left_ms = (self.options.time_ms or 10**12) - event.clock_ms
                if len(self.stages) > len(self.withdrawn) and left_ms > 0:
                    assert not self.blend_owed, "no blend, though there was time"
                if left_ms > self.longest_command_ms:
                    assert not self.reruns_owed, "no rerun, though there was time"
            case ev.CommandFinished():
                self.longest_command_ms = max(self.longest_command_ms, event.usage.elapsed_ms)

    def _keep_measurements(self, event):
        match event:
            case ev.EvaluationRequested():
                self.workers[event.worker].measurements = 1
                self.seeds_used.add(event.seed)
            case ev.MeasurementRequested(purpose="claim"):
                assert event.seed not in self.seeds_used, "the claim uses a seed that chose something"
                assert event.stage not in self.withdrawn
            case ev.MeasurementRequested():
                self.seeds_used.add(event.seed)
            case ev.Measured(stage=None):
                self.workers[event.worker].measurements += 1
                assert self.workers[event.worker].measurements <= self.options.repeats, "too many repeats"
            case ev.ClaimMade() if event.claim.verdict == "better":
                assert 0 < event.claim.low <= event.claim.gain <= event.claim.high

    def _keep_withdrawals(self, event):
        match event:
            case ev.StagesWithdrawn() if event.stages:
                self.withdrawn.update(event.stages)
                orphans = {stage for stage, parents in self.parents.items() if parents & self.withdrawn}
                assert orphans <= self.withdrawn, "a descendant of a withdrawn stage stays"
                self.since_ms = event.clock_ms
                self.blend_owed = False
                self.reruns_owed = set()
                for worker in self.workers.values():
                    worker.to_beat = None
            case ev.BranchOpened():
                parents = {event.anchor.stage, event.second_parent}
                assert not parents & self.withdrawn, "work goes on from a withdrawn stage"
                assert (event.action == "combine") == (len(parents - {None}) == 2)
            case ev.GateDecided() if event.accepted:
                self.parents[event.stage] = {event.parent, event.second_parent}
                assert not self.parents[event.stage] & self.withdrawn, "a stage is built on a withdrawn one"

    def _keep_the_search(self, event):
        match event:
            case ev.FindingNoted():
                self.findings[event.topic] = event.text
            case ev.BranchEnded() if event.lesson and self.workers[event.worker].researcher == "model":
                self.findings[f"branch {event.branch}"] = event.lesson
            case ev.BranchOpened() if event.action == "redirect":
                self.redirects.add(event.branch)
            case ev.GateDecided() if event.trace[-1].name == "better":
                self.scored_branches.add(event.branch)
            case ev.ResearchEnded():
                challenged = len(self.scored_branches) >= 2 and self.scored_branches & self.redirects
                assert challenged or event.reason != "converged", "an unchallenged search has converged"
            case ev.RunEnded():  # A crash while the run closes takes no challenge back.
                self.redirects = set()

    def _keep_the_workspace(self, event, worker):
        match event:
            case ev.CommandRequested():
                worker.commands[self.seq] = event
                worker.dirty = True
            case ev.CommandFinished():
                del worker.commands[event.command_seq]
            case ev.ToolStarted() if worker.open_calls[-1].tool in FILE_TOOLS:
                worker.dirty = True
            case ev.TurnRequested():
                worker.role = event.role
            case ev.SnapshotTaken():
                worker.tree = event.tree
                worker.dirty = worker.dirty and not event.settled
                role = self.setup.team.roles.get(worker.role) if worker.researcher == "model" else None
                scoped = role is not None and event.cause == "work"
                worker.stray = scoped and not all(role.may_write(one.path) for one in event.changes)
            case ev.WorkspaceRestored():
                worker.tree = event.tree
            case ev.BranchOpened():
                assert not worker.dirty and not worker.commands, "a rewind loses work"
                worker.researcher = event.researcher
            case ev.EvaluationRequested():
                assert event.tree == worker.tree and not worker.dirty, "an unsettled tree is scored"
                assert not worker.stray, "a stray write is scored"
            case ev.RoleDelegated():
                worker.specialist = True
            case ev.RoleReturned():
                assert not worker.commands, "a job outlives its role"
                worker.specialist = False

    def _keep_calls(self, event, worker):
        match event:
            case ev.ToolCalled():
                assert event.call_id not in self.answered, "a call is taken up twice"
                worker.open_calls.append(event)
                worker.waiting_since_ms = None if event.tool == "delegate" else event.clock_ms
            case ev.ToolAnswered():
                assert worker.open_calls.pop().call_id == event.call_id
                self.answered.add(event.call_id)
                worker.waiting_since_ms = None

    def _keep_stages(self, event, worker):
        match event:
            case ev.BranchOpened():
                parents = () if event.action == "redirect" else (event.anchor.stage, event.second_parent)
                scores = [self.stages[number - 1][2] for number in parents if number]
                worker.to_beat = self.prefer(*scores) if scores else None
            case ev.Evaluated():
                self.evaluated[self.seq] = event
                usable = event.evidence.valid and event.artifact and not event.task_change
                if usable and self.setup.task.table and event.artifact not in self.valid_artifacts:
                    self.valid_artifacts.add(event.artifact)
                    self.blend_owed = True
                    self.reruns_owed = set()
            case ev.GateDecided() if event.accepted:
                self._accepted(event, self.evaluated[event.evaluation_seq], worker)
            case ev.GateDecided() if event.trace[-1].name == "sound":
                self.blend_owed = False

    def _accepted(self, verdict, evaluated, worker):
        score, rival = evaluated.evidence.score, worker.to_beat
        assert evaluated.evidence.valid and evaluated.artifact and not evaluated.task_change
        assert evaluated.artifact not in {artifact for _, artifact, _ in self.stages}, "a duplicate stage"
        if verdict.score is None:
            assert rival is None or self.prefer(score, rival) == score != rival, "a stage that is no better"
        else:
            score = verdict.score
        assert verdict.stage == len(self.stages) + 1, "a stage number is skipped or reused"
        self.stages.append((worker.researcher, evaluated.artifact, score))
        worker.to_beat = score
        floor_is_free = self.options.model != "baseline"
        counted = [
            researcher for researcher, _, _ in self.stages if researcher == "model" or not floor_is_free
        ]
        assert len(counted) <= (self.options.max_stages or 10**9), "a stage past --max-stages"

    def prefer(self, *scores):
        return min(scores) if self.setup.task.direction == "minimize" else max(scores)

    def agrees_with(self, state):
        """What the run shows of itself is what its events said."""
        assert [(one.researcher, one.artifact, one.score) for one in state.stages] == self.stages
        assert (state.resources.calls, round(state.resources.known_cost, 6)) == (
            self.calls,
            round(self.cost, 6),
        )
        current = {topic: text for topic, text in self.findings.items() if text}
        assert {topic: one.text for topic, one in state.findings.items()} == current, "a finding is lost"
        sound = [score for number, (_, _, score) in enumerate(self.stages, 1) if number not in self.withdrawn]
        assert (state.answer is None) == (not sound), "a stage, but no answer"
        if sound:
            assert state.best.number not in self.withdrawn
            assert self.withdrawn.isdisjoint(member.stage for member, _ in state.answer.members)
        if sound and not self.options.repeats:
            assert state.best.score == self.prefer(*sound)
