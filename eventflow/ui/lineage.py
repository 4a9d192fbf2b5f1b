"""The lineage of stages as rows, which the terminal and the pages both draw as a tree."""

from collections import defaultdict
from typing import NamedTuple

from eventflow.core.stages import Stage
from eventflow.core.state import RunState


class TreeRow(NamedTuple):
    stage: Stage
    lane: int
    forks: bool  # It hangs off the lane to its left, and not off the row above.
    leaf: bool


def rows(state: RunState) -> list[TreeRow]:
    """Each stage after its parent. The child with most descendants stays in its parent's lane, and comes
    last, so a chain is never indented and n stages need at most log2(n) lanes."""
    children: dict[int | None, list[Stage]] = defaultdict(list)
    size: dict[int | None, int] = defaultdict(lambda: 1)
    for stage in reversed(state.stages):
        children[stage.parent].append(stage)
        size[stage.parent] += size[stage.number]

    def below(parent: int | None, lane: int) -> list[TreeRow]:
        main = max(children[parent], key=lambda child: size[child.number], default=None)
        ordered = sorted(children[parent], key=lambda child: child is not main)
        found = []
        for child in ordered:
            forks = child is not main
            found.append(TreeRow(child, lane + 1 if forks else lane, forks, leaf=not children[child.number]))
        return found

    done = []
    pending = below(None, 0)
    while pending:
        row = pending.pop()
        done.append(row)
        pending += below(row.stage.number, row.lane)
    return done


def path(state: RunState) -> list[TreeRow]:
    """From the start to the best stage."""
    return [
        TreeRow(one, lane=0, forks=False, leaf=one.number == state.best_number)
        for one in state.lineage(state.best_number)
    ]


def marks(state: RunState, stage: Stage, online: set[int]) -> list[str]:
    holds = {
        "best": stage.number == state.best_number,
        "floor": stage == state.floor_to_beat,
        f"with stage {stage.second_parent}": stage.second_parent is not None,
        "withdrawn": stage.number in state.withdrawn,
        "within noise": stage.card.within_noise,
        "network on": stage.number in online,
    }
    return [mark for mark in holds if holds[mark]]
