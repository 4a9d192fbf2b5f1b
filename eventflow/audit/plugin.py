"""`pytest --eventflow-replay DIR`: each recording is a test.

pytest loads this module at every start, so the rest of eventflow is imported only when needed.
"""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".eventflow")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("eventflow").addoption
    add("--eventflow-replay", metavar="DIR", action="append", default=[], help="Check the recordings in DIR.")
    add("--eventflow-team", metavar="FILE", help="Check them with this team in place of the recorded one.")
    add("--eventflow-strict", action="store_true", help="Fail on changed prompt wording too.")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """Recordings join the session's own tests, whichever paths those were collected from."""
    report = yield
    if isinstance(collector, pytest.Session):
        for given in collector.config.getoption("eventflow_replay"):
            folder = collector.config.invocation_params.dir / given
            found = [folder] if _is_recording(folder) else sorted(filter(_is_recording, folder.glob("*")))
            if not found:
                raise pytest.UsageError(f"{given} holds no recording. Make one with `eventflow export`.")
            report.result += [
                Recording.from_parent(collector, name=path.name, path=path, nodeid=f"{given}::{path.name}")
                for path in found
            ]
    return report


def _is_recording(path: Path) -> bool:
    """A file with a log's suffix counts whatever it holds, so that a damaged one fails and is not skipped."""
    if not path.is_file():
        return (path / "events.db").is_file()
    with path.open("rb") as file:
        return path.suffix in _SUFFIXES or file.read(16) == b"SQLite format 3\0"


class Recording(pytest.Item):
    def runtest(self) -> None:
        from eventflow.audit.check import check
        from eventflow.audit.verify import verify
        from eventflow.core.errors import EventflowError
        from eventflow.store.history import History

        try:
            with History.open(self.path) as history:
                if problems := verify(history).problems:
                    pytest.fail("\n".join(problems[:20]), pytrace=False)
                result = check(history, self.config.getoption("eventflow_team"))
        except EventflowError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if result.difference:
            pytest.fail(str(result.difference), pytrace=False)
        if result.drifted and self.config.getoption("eventflow_strict"):
            pytest.fail(
                "\n".join(["Prompts differ from the recorded ones:", *result.diffs.values()]), pytrace=False
            )
        if not result.decisions:
            pytest.skip(" ".join(["Verified.", *result.notes]))

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, f"recording {self.name}"
