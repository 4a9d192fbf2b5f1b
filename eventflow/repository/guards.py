"""What eventflow protects unasked, and what it cannot protect and so cautions against."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from eventflow.core.values import Caution
from eventflow.repository.scope import SOURCE_SUFFIXES, Scope, named_in, patterns
from eventflow.repository.settings import Settings, words_of
from eventflow.repository.survey import Survey
from eventflow.runtime.seeds import fixed_seeds

_TESTS = ("tests/", "test/", "test_*.py", "*_test.*", "*.test.*", "conftest.py", "pytest.ini", "tox.ini")
# The files from which a program learns what to run.
_RUNNER_FILES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "npm": ("package.json",),
    "pnpm": ("package.json",),
    "yarn": ("package.json",),
    "cargo": ("Cargo.toml",),
    "nox": ("noxfile.py",),
    "tox": ("tox.ini", "pyproject.toml", "setup.cfg"),
    "pytest": ("pytest.ini", "pyproject.toml", "setup.cfg"),
}


def also_protected(settings: Settings, files: Survey) -> list[str]:
    """A check is worth little if its own files can be changed. What --edit names exactly stays editable."""
    named = {word for word in words_of(settings.check, settings.score) if word in files.copied}
    named -= set(words_of(settings.command))
    if settings.score:
        named |= _sources_of(settings.score, settings, files) - _sources_of(settings.command, settings, files)
    runners = _runner_files(settings.check)
    if not set(runners).isdisjoint(files.copied):
        named.update(runners)
    named -= {pattern.removeprefix("/") for pattern in settings.edit}
    extra = ["/" + re.sub(r"([*?\[\\])", r"\\\1", name) for name in (*sorted(named), *files.built)]
    if settings.check and not _edited_tests(settings.edit):
        tests = [pattern for pattern in _TESTS if any(patterns([pattern]).match_files(files.copied))]
        if tests:
            extra += dict.fromkeys([*tests, "conftest.py"])
    return [pattern for pattern in extra if pattern.removeprefix("/") not in settings.protect]


def _sources_of(command: str | None, settings: Settings, files: Survey) -> set[str]:
    """The source files that a command names, and those that they import."""
    sources = (name for name in files.copied if name.endswith(SOURCE_SUFFIXES))
    return named_in(command or "", sources, partial(_read, settings))


def _read(settings: Settings, name: str) -> str:
    path = Path(settings.start, name)
    return path.read_text(errors="replace") if path.is_file() else ""


def _runner_files(*commands: str | None) -> list[str]:
    return [name for word in words_of(*commands) for name in _RUNNER_FILES.get(PurePosixPath(word).name, ())]


def _edited_tests(edit: Sequence[str]) -> list[str]:
    tests = patterns(_TESTS)
    return [pattern for pattern in edit if pattern[:1] != "!" and tests.match_file(f"{pattern.strip('/')}/")]


def cautions_for(settings: Settings, files: Survey) -> tuple[Caution, ...]:
    cautions = []
    if settings.basis == "self-reported":
        message = (
            f"{settings.metric} is self-reported: code that the researcher can edit could print any number. "
            "Read the changes, or compute it in a --score step."
        )
        cautions.append(Caution(kind="self_reported", message=message))
    if gap := _gap_in_the_check(settings, files):
        cautions.append(Caution(kind="unchecked", message=gap))
    if name := _fixes_its_own_seed(settings, files):
        message = (
            f"{name} fixes its own seed, so a change may gain by luck alone, and no repeat can show that. "
            "Pass {seed} in the command, or read $EVENTFLOW_SEED."
        )
        cautions.append(Caution(kind="fixed_seed", message=message))
    return tuple(cautions)


def _fixes_its_own_seed(settings: Settings, files: Survey) -> str | None:
    command = settings.command or ""
    if settings.basis == "timed" or "{seed}" in command or "EVENTFLOW_SEED" in command:
        return None
    texts = {name: _read(settings, name) for name in sorted(_sources_of(command, settings, files))}
    if any("EVENTFLOW_SEED" in text for text in texts.values()):
        return None
    return next((name for name, text in texts.items() if fixed_seeds(text)), None)


def _gap_in_the_check(settings: Settings, files: Survey) -> str | None:
    scope = Scope(settings.edit, settings.protect, "")

    def editable(names: Sequence[str]) -> list[str]:
        return [name for name in names if name in files.copied and scope.is_editable(name)]

    advice = "Read the changes, or --protect it."
    if settings.basis == "timed" and not settings.check:
        return "No --check shows that the faster code is still right. Doing nothing would be fastest."
    if settings.basis == "timed":
        scripts = editable([*words_of(settings.command), *_runner_files(settings.command)])
        if scripts:
            return f"The researcher can edit {scripts[0]}, and so what is timed. {advice}"
    if settings.check:
        checks = [*editable(_runner_files(settings.check)), *_edited_tests(settings.edit)]
        if checks:
            return f"The researcher can edit {checks[0]}, and so what --check tests. {advice}"
    if settings.score and (shared := editable(sorted(_sources_of(settings.score, settings, files)))):
        return (
            f"--score uses the original {shared[0]}, which the researcher can edit. "
            f"After a merge, it may score otherwise. {advice}"
        )
    return None
