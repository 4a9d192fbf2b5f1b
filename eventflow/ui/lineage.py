"""The lineage of stages as rows, which the terminal and the pages both draw as a tree."""

from collections import defaultdict
from typing import NamedTuple

from eventflow.core.stages import Stage
from eventflow.core.state import RunState


class Row(NamedTuple):
    stage: Stage
    lane: int
    forks: bool  # It hangs off the lane to its left, and not off the row above.
    leaf: bool


def rows(state: RunState) -> list[Row]:
    """Each stage after its parent. The child with most descendants stays in its parent's lane, and comes
    last, so a chain is never indented and n stages need at most log2(n) lanes."""
    children: dict[int | None, list[Stage]] = defaultdict(list)
    size: dict[int | None, int] = defaultdict(lambda: 1)
    for stage in reversed(state.stages):
        children[stage.parent].append(stage)
        size[stage.parent] += size[stage.number]

    def below(parent: int | None, lane: int) -> list[Row]:
        main = max(children[parent], key=lambda child: size[child.number], default=None)
        ordered = sorted(children[parent], key=lambda child: child is not main)
        return [
            Row(one, lane + (one is not main), one is not main, not children[one.number]) for one in ordered
        ]

    done, pending = [], below(None, 0)
    while pending:
        done.append(row := pending.pop())
        pending += below(row.stage.number, row.lane)
    return done


def path(state: RunState) -> list[Row]:
    """From the start to the best stage."""
    return [Row(one, 0, False, one.number == state.best_number) for one in state.lineage(state.best_number)]


def marks(state: RunState, stage: Stage, online: set[int]) -> list[str]:
    holds = {
        "best": stage.number == state.best_number,
        "floor": stage == state.floor_to_beat,
        "within noise": stage.card.within_noise,
        "network on": stage.number in online,
    }
    return [mark for mark in holds if holds[mark]]
