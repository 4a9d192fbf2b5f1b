"""Having a model draft a competition's task package, in an ordinary run."""

import json
import shutil
from pathlib import Path

from msgspec.structs import replace

import eventflow
from eventflow.benchmarks.draft_checks import DRAFTED
from eventflow.compute.cleanup import remove
from eventflow.core.options import Options
from eventflow.core.state import RunState
from eventflow.runtime import runs
from eventflow.runtime.controller import Listener
from eventflow.runtime.seams import Plugins
from eventflow.tasks.scaffold import new_package

_STEP = "python -I -m eventflow.benchmarks.draft_checks"
_SETTINGS = f"""\
name = "draft"
metric = "share of checks passed"
direction = "maximize"
artifact = "draft"
ignore = ["package/data/", "package/private/"]
evaluator = {{ command = {json.dumps(_STEP.split())} }}
rebuild = {{ command = "{_STEP}" }}
"""
_BRIEF = f"""\
# Draft a task package for a competition

`data/` is the public folder of a machine learning competition; read `data/description.md`. `package/` is the
skeleton of a task on which others will train models. Do not train one yourself. Complete the skeleton as
`package/README.md` says, editing only {", ".join(DRAFTED)}.

A person will review your code, so keep it plain. The metric must be exactly the competition's. The split must
write a sample submission that the evaluator accepts, with a name such as `sample_submission.csv`.

`{_STEP}` runs your split and the checks, as `submit` does. You are done when all pass.
"""


def draft(
    plugins: Plugins,
    folder: Path,
    competition: Path,
    out: Path,
    options: Options,
    listener: Listener,
    notify: runs.Notify,
) -> RunState:
    """Write a package to `folder` with the best draft, none of which is run outside the sandbox."""
    task = out.with_name(f"{out.name}-task")
    with runs.no_empty_folders(folder):
        new_package(folder, competition, competition=competition)
        try:
            _write_task(task, folder, competition)
            mounts = (str(Path(eventflow.__file__).parent),)
            options = replace(options, stop_at_score=options.stop_at_score or 1.0, mounts=mounts)
            state = runs.start(plugins, str(task), out, options, listener=listener, notify=notify)
        except BaseException:
            if not (out / "events.db").exists():  # Nothing began, so the same command can be typed again.
                for made in (task, *folder.iterdir()):
                    remove(made)
            raise
    for name in DRAFTED:
        if (file := out / "result" / "draft" / name).is_file():
            shutil.copyfile(file, folder / name)
    return state


def _write_task(task: Path, folder: Path, competition: Path) -> None:
    """The task of completing the skeleton in `folder`."""
    shutil.copytree(folder, task / "start" / "package")
    places = {"competition": competition, "data": competition / "prepared" / "public"}
    lines = [f"{key} = {json.dumps(str(path), ensure_ascii=False)}\n" for key, path in places.items()]
    (task / "task.toml").write_text(_SETTINGS + "".join(lines), encoding="utf-8")
    (task / "task.md").write_text(_BRIEF, encoding="utf-8")
