import random
import subprocess
import sys

import pytest
from msgspec.structs import replace

from eventflow.core.actions import Bash, Borrow, ChooseAnchor, Finish, Submit, WriteFile
from eventflow.core.trials import Trial
from eventflow.tables.baseline.planner import Situation, propose


def describe(rows=800, features=("number",) * 8, classes=0, kind=None, assets=()):
    return {
        "kind": kind or ("multiclass" if classes else "regression"),
        "targets": ["y"],
        "classes": {"y": [str(label) for label in range(classes)]} if classes else {},
        "features": {f"x{index}": each for index, each in enumerate(features)},
        "assets": list(assets),
        "train_rows": rows,
        "test_rows": rows // 4,
    }


def situation(trials=(), branch=1, left_s=3600, purpose="act", direction="minimize"):
    left = {"time_left_ms": int(left_s * 1000), "cpus": 2, "seed": 0}
    return Situation(purpose=purpose, branch=branch, direction=direction, trials=tuple(trials), **left)


def research(columns, outcome, left_s=3600, direction="minimize"):
    """Play the controller until the ideas are spent. `outcome` gives an idea's status and score."""
    trials, anchors, branch = [], [], 1
    for _ in range(100):
        now = situation(trials, branch, left_s, direction=direction)
        proposal = propose(columns, now)
        assert proposal == propose(columns, now)
        if not proposal.actions:
            return trials, anchors
        if isinstance(proposal.actions[0], Finish):
            assert any(trial.branch == branch for trial in trials)
            branch += 1
            anchors += propose(columns, replace(now, purpose="anchor")).actions
            continue
        *writes, bash, submit = proposal.actions
        assert {type(write) for write in writes} <= {WriteFile, Borrow}
        assert isinstance(bash, Bash) and 0 < bash.timeout <= left_s
        assert isinstance(submit, Submit) and submit.command in bash.command
        status, score = outcome(proposal.idea)
        stage = len(trials) + 1 if status == "scored" else None
        trials.append(Trial(idea=proposal.idea, branch=branch, status=status, score=score, stage=stage))
        trials[-1].elapsed_ms = 2000
        left_s = max(0, left_s - 3)
    raise AssertionError("The researcher never ran out of ideas.")


def names(trials):
    return [trial.idea.split(":")[0] for trial in trials]


@pytest.mark.parametrize("seed", range(60))
def test_any_run_ends_and_repeats_only_an_interrupted_idea_once(seed):
    rng = random.Random(seed)
    columns = describe(
        rows=rng.choice([3, 40, 900, 15_000, 3_000_000]),
        features=rng.choices(["number", "category", "text", "date"], k=rng.choice([0, 1, 3, 40])),
        classes=rng.choice([0, 2, 99]),
        kind=rng.choice([None] * 9 + ["label"]),
        assets=rng.choice([[], ["images/{id}.jpg"]]),
    )

    def outcome(idea):
        status = rng.choice(["scored"] * 3 + ["failed", "timed_out", "interrupted"])
        return status, rng.random() if status == "scored" else None

    trials, _ = research(columns, outcome, left_s=rng.choice([6, 60, 3600]))
    assert trials
    for name in set(names(trials)):
        statuses = [trial.status for trial in trials if names([trial]) == [name]]
        assert statuses[:-1] in ([], ["interrupted"])


@pytest.mark.parametrize(("direction", "best"), [("minimize", 0.1), ("maximize", 0.9)])
def test_drafts_redirect_and_then_the_leader_is_continued_and_stacked(direction, best):
    def outcome(idea):
        return "scored", best if idea.startswith("forest") else 0.5

    trials, anchors = research(describe(), outcome, direction=direction)
    assert names(trials)[:5] == ["boosting", "linear", "kernel", "forest", "forest-tuned"]
    assert names(trials)[-1] == "stack" and len(trials) <= 7
    steps = [(anchor.action, anchor.anchor) for anchor in anchors]
    assert steps[:4] == [("redirect", "start")] * 3 + [("continue", "stage:4")]
    assert steps[-1] == ("redirect", "current")


def test_the_widest_search_ends_before_the_default_patience_does():
    columns = describe(rows=5000, features=["number"] * 20 + ["text"], classes=3)
    trials, _ = research(columns, lambda idea: ("scored", 0.5))
    assert names(trials)[-1] == "stack"
    assert len({trial.branch for trial in trials[:-1]}) <= 10


def test_a_short_run_goes_straight_to_the_stack_which_borrows_what_is_validated():
    trials, _ = research(describe(rows=3000), lambda idea: ("scored", 0.5), left_s=16)
    assert names(trials) == ["boosting", "stack"]
    proposal = propose(describe(rows=3000), situation(trials[:1], branch=2, left_s=13))
    borrowed = [(action.stage, action.path) for action in proposal.actions if isinstance(action, Borrow)]
    assert proposal.conclusive and borrowed == [(1, "validated/boosting.pickle")]


def test_a_stack_that_its_time_cut_short_is_made_again_only_with_much_more():
    trials, _ = research(describe(rows=3000), lambda idea: ("scored", 0.5), left_s=16)
    trials[-1].elapsed_ms = 11_000
    assert propose(describe(rows=3000), situation(trials, branch=2, left_s=15)).short_of_time
    assert propose(describe(rows=3000), situation(trials, branch=2, left_s=600)).idea.startswith("stack")


def test_a_huge_table_gets_a_first_result_from_a_sample():
    proposal = propose(describe(rows=2_000_000), situation())
    assert proposal.idea.startswith("glance") and int(proposal.idea.split()[-2]) < 100_000


def test_a_slow_machine_gets_less_work():
    def second_idea(elapsed_ms):
        first = Trial(idea="glance: 1 fold, 3125 rows", branch=1, status="scored", score=1, stage=1)
        trials = [replace(first, elapsed_ms=elapsed_ms)]
        return propose(describe(rows=50_000), situation(trials, left_s=300)).idea

    assert second_idea(2000) == "boosting: 3 folds"
    assert second_idea(60_000).endswith(" rows")


def test_workers_take_different_families_and_the_stack_waits_for_them():
    columns = describe(features=["text"], classes=2)
    first = Trial(idea=propose(columns, situation()).idea, branch=1)
    second = propose(columns, situation([first], branch=2)).idea
    assert (first.idea[:6], second[:5]) == ("margin", "bayes")
    *trials, last, _ = research(columns, lambda idea: ("scored", 0.5))[0]
    assert propose(columns, situation([*trials, last], branch=99)).idea.startswith("stack")
    running = replace(last, status="running", score=None)
    assert propose(columns, situation([*trials, running], branch=99)).actions == ()


def test_with_no_time_left_there_is_no_idea_but_still_an_anchor():
    assert propose(describe(), situation(left_s=0)).actions == ()
    (anchor,) = propose(describe(), situation(left_s=0, purpose="anchor")).actions
    assert isinstance(anchor, ChooseAnchor) and anchor.anchor == "current"


def test_proposing_loads_no_heavy_library():
    code = "import sys, eventflow.tables.baseline.planner; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
