"""A repository, its settings and its surroundings, put together as a task."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import jinja2
from msgspec.structs import replace

from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.core.values import OUTPUTS_FOLDER, Origin, TaskInfo
from eventflow.repository.environment import find_python, import_roots, own_environment, toolchains
from eventflow.repository.guards import also_protected, cautions_for
from eventflow.repository.origin import git_folders, origin_of
from eventflow.repository.other_tools import Defaults, defaults_for
from eventflow.repository.scope import Scope, patterns
from eventflow.repository.settings import (
    DEFAULT_BRIEF,
    Settings,
    has_command,
    read_settings,
    with_options,
    words_of,
)
from eventflow.repository.survey import Survey, survey, too_large
from eventflow.tasks.listing import git_prefix
from eventflow.tasks.package import Evaluator, Task
from eventflow.tasks.sources import BUILTIN_FOLDER
from eventflow.ui.phrases import count, first_few

LOG = "measurement.log"
_LONGEST_BRIEF_CHARS = 50_000
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("eventflow.repository"), trim_blocks=True, undefined=jinja2.StrictUndefined
)


@dataclass(frozen=True, kw_only=True)
class RepositoryTask(Task):
    settings: Settings
    given: Settings  # Without the files that eventflow protects by itself.
    brief: str
    score_links: tuple[tuple[str, str], ...]  # The private paths that lie in the repository.
    # What keeps a new run from starting. A resume does not mind, as it has its own copy of the code.
    problems: tuple[str, ...]

    @property
    def scope(self) -> Scope:
        settings = self.settings
        return Scope(settings.edit, settings.protect, f"{settings.command}\n{settings.check or ''}")


def open_repository(path: Path, options: Options) -> RepositoryTask:
    path = path.resolve()
    defaults = _defaults(path, options)
    given = with_options(defaults.settings, options)
    settings = given
    folder = Path(settings.start).resolve()
    if not folder.is_dir():
        raise EventflowError(f"The repository {folder} is not a folder. Correct `start` in {path}/task.toml.")
    private = tuple((folder / os.path.expanduser(name)).resolve() for name in settings.private)
    files = survey(folder, hidden=(path, *private), edit=settings.edit, mounts=options.mounts)
    settings = replace(settings, edit=_narrowing(settings.edit, files))
    problems = _problems(folder, settings, files, private)
    settings = replace(settings, protect=(*settings.protect, *also_protected(settings, files)))
    brief = _brief(folder, settings, defaults, problems)
    is_builtin = path.parent == BUILTIN_FOLDER
    python, whose = _python(folder, options, is_builtin)
    programs, mounts = toolchains(
        words_of(settings.command, settings.check, settings.score), python or sys.executable, options.mounts
    )
    links = [(name, str((folder / name).resolve())) for name in files.shown if name != "data"]
    environment = own_environment(folder)
    if environment and folder in environment.parents:
        links.append((str(environment.relative_to(folder)), str(environment)))
    data = (folder / "data").resolve() if "data" in files.shown else None
    origin = None if is_builtin else origin_of(folder)
    watched = [(f"private/{number}/{one.name}", one) for number, one in enumerate(private, 1)]
    if data:
        watched.append(("data", data))
    if has_command(path):
        watched.append(("task.toml", path / "task.toml"))
    return RepositoryTask(
        info=_info(folder, settings, _description(folder, settings, files, brief), origin),
        root=path,
        source=path,
        data=data,
        start=folder,
        inputs=None,
        competition=None,
        evaluator=Evaluator(),
        rebuild=None,
        hidden=(path, folder, *git_folders(folder), *private),
        private=private,
        start_names=tuple(files.copied),
        watched=tuple(watched),
        python=python,
        links=(*links, *defaults.links),
        mounts=(*mounts, *defaults.mounts),
        programs=programs,
        import_roots=import_roots(folder, python or sys.executable),
        notices=(
            f"Python: {python or sys.executable}, {whose}.",
            *_notices(settings, files, defaults, origin),
        ),
        cautions=cautions_for(settings, files),
        settings=settings,
        given=given,
        brief=brief,
        score_links=tuple(_in_repository(folder, settings, private)),
        problems=tuple(problems),
    )


def _defaults(folder: Path, options: Options) -> Defaults:
    """Another tool's conventions hold unless the user measures in a way of their own."""
    if has_command(folder):
        return Defaults(settings=read_settings(folder))
    plain = Settings(start=str(folder))
    known = defaults_for(folder)
    if known is None:
        return Defaults(settings=plain)
    if options.repository.command:
        return Defaults(
            settings=replace(plain, edit=known.settings.edit), brief=known.brief, mounts=known.mounts
        )
    return known


def _python(folder: Path, options: Options, is_builtin: bool) -> tuple[str | None, str]:
    """As `find_python`, unless the user names one or the task is built in."""
    if options.python:
        return options.python, "as --python says"
    if is_builtin:
        return None, "eventflow's own"
    return find_python(folder)


def _narrowing(edit: tuple[str, ...], files: Survey) -> tuple[str, ...]:
    """An --edit that only opens ignored folders for writing leaves all the code editable."""
    matched = [list(patterns([pattern]).match_files(files.copied)) for pattern in edit]
    only_folders = all(names and all(str(name).endswith("/") for name in names) for names in matched)
    return () if only_folders else edit


def _in_repository(folder: Path, settings: Settings, private: tuple[Path, ...]) -> list[tuple[str, str]]:
    typed = (Path(os.path.abspath(folder / os.path.expanduser(name))) for name in settings.private)
    pairs = zip(typed, private, strict=True)
    return [(str(path.relative_to(folder)), str(real)) for path, real in pairs if folder in path.parents]


def _info(folder: Path, settings: Settings, description: str, origin: Origin | None) -> TaskInfo:
    assert settings.metric and settings.direction
    return TaskInfo(
        name=settings.name or folder.name,
        source=str(folder),
        metric=settings.metric,
        direction=settings.direction,
        artifact=LOG,
        description=description,
        rebuild=settings.command,
        repeats=settings.repeats,
        basis=settings.basis,
        ignore=(f"/{OUTPUTS_FOLDER}/",),
        git_prefix=git_prefix(folder) if origin else "",
        measures_code=True,
        origin=origin,
    )


def _problems(folder: Path, settings: Settings, files: Survey, private: tuple[Path, ...]) -> list[str]:
    problems = []
    for name, path in zip(settings.private, private, strict=True):
        if not path.exists():
            problems.append(
                f"--private {name} does not exist. Give a path from {folder}, or an absolute one."
            )
        elif folder.is_relative_to(path):
            problems.append(
                f"--private {name} holds the whole repository. Name the files that only --score reads."
            )
    originals = {str(folder), *(f"{folder}/{name}" for name in files.copied)}
    for word in words_of(settings.command, settings.check, settings.score):
        if word.rstrip("/") in originals:
            problems.append(f"Commands run in a copy of the repository, so give {word} as a relative path.")
    present = [
        *files.copied,
        *files.shown,
        *(f"{name}/" for name in files.shown),
        *files.left_out,
        *settings.private,
    ]
    for option, given in (("--edit", settings.edit), ("--protect", settings.protect)):
        for pattern in given:
            if not any(patterns([pattern.removeprefix("!")]).match_files(present)):
                problems.append(
                    f"{option} {pattern} matches no file in {folder}. Write it as in .gitignore, from the "
                    "top of that folder. A file that is still to be written must exist first."
                )
    scope = Scope(settings.edit, settings.protect, "")
    if not any(scope.is_editable(name) for name in files.copied if not name.endswith("/")):
        problems.append(f"No file in {folder} may be changed. Check the folder, --edit and --protect.")
    return [*problems, *filter(None, [too_large(folder, files.copied)])]


def _brief(folder: Path, settings: Settings, defaults: Defaults, problems: list[str]) -> str:
    path = folder / DEFAULT_BRIEF
    if settings.brief:
        typed = Path(os.path.expanduser(settings.brief))
        path = typed if typed.exists() else folder / typed
    elif not path.is_file():
        return defaults.brief or ""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        problems.append(f"The brief {path} is not UTF-8 text. Save it as UTF-8.")
        return ""
    except OSError as error:
        problems.append(f"Cannot read the brief {path}: {error.strerror}. Give --brief a text file.")
        return ""
    if len(text) > _LONGEST_BRIEF_CHARS:
        problems.append(
            f"The brief {path} is in every prompt. Shorten it to {_LONGEST_BRIEF_CHARS:,} characters."
        )
    return text


def _description(folder: Path, settings: Settings, files: Survey, brief: str) -> str:
    return _TEMPLATES.get_template("task.md.j2").render(
        name=settings.name or folder.name,
        settings=settings,
        brief=brief.strip(),
        shown=first_few(files.shown),
        outputs=OUTPUTS_FOLDER,
    )


def _notices(settings: Settings, files: Survey, defaults: Defaults, origin: Origin | None) -> list[str]:
    if origin is None:
        notices = ["There is no git commit to start from, so the result is a patch and not a branch."]
    elif origin.uncommitted:
        edits = f"uncommitted edits to {first_few(origin.uncommitted)}"
        notices = [f"Starting from commit {origin.commit[:10]}, with the {edits}."]
    else:
        notices = [f"Starting from commit {origin.commit[:10]}."]
    scope = Scope(settings.edit, settings.protect, "")
    editable = [name for name in files.copied if scope.is_editable(name) and not name.endswith("/")]
    protected = f" Protected: {', '.join(settings.protect[:10])}." if settings.protect else ""
    notices.append(
        f"The researcher may change {count(len(editable), 'file')}: {first_few(editable)}.{protected}"
    )
    if shown := [*files.shown, *defaults.mounts]:
        more = ", and more" if len(shown) > 30 else ""
        notices.append(f"It can also read, with no copy made: {', '.join(shown[:30])}{more}.")
    if files.left_out:
        notices.append(f"Left out, as git ignores them: {first_few(files.left_out)}. --mount PATH shows one.")
    return notices
