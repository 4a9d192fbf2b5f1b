"""Facts that older logs did not record, derived as they are read. The stored events stay as they are.

The values here describe what those releases did, so they must not follow later changes to a plug-in.
"""

from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core.values import Traits

_MODEL = Traits(name="model", metered=True, converses=True)
_BASELINE = Traits(name="baseline", sets_floor=True, worth_borrowing="train.py and solution/")
_FLOOR = Traits(name="floor", sets_floor=True, searches=False, starting_point=True)
WITH_SETUP = (ev.RunStarted, ev.RunResumed, ev.RunForked)


def upgrade(event: ev.RunStarted | ev.RunResumed | ev.RunForked) -> ev.Event:
    """Give a setup the traits of its researchers and the capabilities of its task, if it has none."""
    setup = event.setup
    if setup.researchers:
        return event
    task = setup.task
    task = replace(
        task,
        kind="table" if task.table else "package",
        combinable=task.table,
        refittable=task.has_test_rows,
        predicts=task.table,
    )
    remote = setup.options.ray is not None
    return replace(event, setup=replace(setup, task=task, researchers=_researchers(setup), remote=remote))


def _researchers(setup: ev.Setup) -> tuple[Traits, ...]:
    floor = _BASELINE if setup.task.table else _FLOOR
    if setup.options.model == "baseline":
        return (floor,)
    if setup.options.baseline and (setup.task.table or setup.task.baseline):
        return (floor, _MODEL)
    return (_MODEL,)
