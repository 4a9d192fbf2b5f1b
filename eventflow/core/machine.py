"""The one declaration of a worker's states and legal moves. A move's trigger is an event's type."""

from typing import Literal, get_args

from transitions import Machine

Phase = Literal[
    "idle", "restoring", "ready", "prompting", "thinking", "acting", "waiting", "capturing", "undoing",
    "evaluating", "judging", "measuring", "stopped",
]  # fmt: skip

_MOVES: list[tuple[str, list[Phase], Phase]] = [
    ("branch_opened", ["idle", "ready"], "restoring"),
    ("workspace_restored", ["restoring"], "ready"),
    ("turn_requested", ["ready"], "prompting"),
    ("prompt_sent", ["prompting"], "thinking"),
    ("model_replied", ["thinking"], "ready"),
    ("model_failed", ["prompting", "thinking"], "ready"),
    ("step_proposed", ["prompting"], "ready"),
    ("memory_folded", ["prompting", "ready"], "ready"),
    ("tool_called", ["ready"], "ready"),
    ("tool_started", ["ready"], "acting"),
    ("tool_finished", ["acting"], "ready"),
    ("command_requested", ["ready"], "ready"),
    ("command_awaited", ["ready"], "waiting"),
    ("snapshot_requested", ["ready", "waiting"], "capturing"),
    ("snapshot_taken", ["capturing", "undoing"], "ready"),
    ("snapshot_taken", ["restoring"], "restoring"),
    ("writes_refused", ["ready"], "undoing"),
    ("code_reverted", ["ready"], "undoing"),
    ("evaluation_requested", ["ready"], "evaluating"),
    ("evaluated", ["evaluating"], "judging"),
    ("measurement_requested", ["judging"], "measuring"),
    ("measured", ["measuring"], "judging"),
    ("noise_learned", ["judging"], "judging"),
    ("work_interrupted", ["judging", "measuring"], "judging"),
    ("gate_decided", ["judging"], "ready"),
    ("role_delegated", ["ready"], "ready"),
    ("role_returned", ["ready"], "ready"),
    ("tool_answered", ["ready"], "ready"),
    ("branch_ended", ["ready"], "ready"),
    ("work_interrupted", ["prompting", "acting", "waiting", "capturing", "undoing", "evaluating"], "ready"),
    ("worker_stopped", ["ready"], "stopped"),
    ("run_resumed", ["stopped"], "ready"),
    ("rewind_requested", ["stopped"], "ready"),
]
# These two wake a stopped worker, and leave a worker in any other state as it is.
WAKERS = ("run_resumed", "rewind_requested")


def worker_machine() -> Machine:
    moves = [{"trigger": trigger, "source": sources, "dest": dest} for trigger, sources, dest in _MOVES]
    return Machine(states=list(get_args(Phase)), transitions=moves, initial="idle", auto_transitions=False)


def _table(machine: Machine) -> dict[str, dict[str, Phase]]:
    return {
        trigger: {source: moves[0].dest for source, moves in event.transitions.items()}  # type: ignore[misc]
        for trigger, event in machine.events.items()
    }


# Firing a trigger for each event is many times slower than this table, so folds use the table.
NEXT_PHASE = _table(worker_machine())


def moves_of(event_type: str) -> dict[str, Phase] | None:
    """The phases that such an event is legal in, and where each leads. None if it is legal in any."""
    return None if event_type in WAKERS else NEXT_PHASE.get(event_type)


def diagram() -> str:
    """The machine in Mermaid's notation."""
    edges: dict[tuple[str, str], list[str]] = {}
    for trigger, moves in NEXT_PHASE.items():
        for source, dest in moves.items():
            if source != dest:
                edges.setdefault((source, dest), []).append(trigger)
    lines = [f"    {source} --> {dest}: {', '.join(triggers)}" for (source, dest), triggers in edges.items()]
    return "\n".join(["stateDiagram-v2", "    [*] --> idle", *lines])
