"""The packages that `eventflow task new` writes."""

import json
import logging
import os
import random
from collections.abc import Callable, Mapping
from pathlib import Path

import jinja2

from eventflow.core.errors import EventflowError
from eventflow.tasks.sources import BUILTIN_FOLDER

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("eventflow.tasks"), trim_blocks=True, keep_trailing_newline=True
)
_TEMPLATES.filters["toml"] = lambda value: json.dumps(str(value), ensure_ascii=False)


def new_package(
    folder: Path, source: Path | None = None, paper: Path | None = None, competition: Path | None = None
) -> str:
    """Write a package, and return the steps that are left to its author."""
    name = os.path.basename(os.path.abspath(folder))
    return str(write_package(folder, lambda: _files(name, source, paper, competition))["README.md"])


def write_package(folder: Path, make: Callable[[], Mapping[str, str | bytes]]) -> Mapping[str, str | bytes]:
    """Fill a new or empty folder with the files that `make` gives."""
    folder = Path(os.path.abspath(folder))
    try:
        if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise EventflowError(f"{folder} already holds something. Name a new or empty folder.")
        files = make()
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    except OSError as error:
        raise EventflowError(f"Cannot use {error.filename}: {error.strerror}. Check the path.") from None
    return files


def _files(
    name: str, source: Path | None, paper: Path | None, competition: Path | None
) -> dict[str, str | bytes]:
    kind = "paper" if paper else "blank"
    description = ""
    if source:
        if not source.is_dir():
            raise EventflowError(f"--from needs a repository or competition folder, and {source} is none.")
        kind = "repository"
        source = source.resolve()
        if competition:
            kind = "competition"
            source = competition / "prepared/public"
            description = (source / "description.md").read_text(encoding="utf-8-sig", errors="replace")

    def render(file: str) -> str:
        template = _TEMPLATES.get_template(f"{file}.j2")
        return template.render(kind=kind, name=name, source=source, description=description)

    files: dict[str, str | bytes] = {
        file: render(file) for file in ("task.toml", "task.md", "evaluate.py", "README.md")
    }
    if paper:
        files["data/paper.md"] = _paper_text(paper)
        if paper.suffix.lower() == ".pdf":
            files["data/paper.pdf"] = paper.read_bytes()
        for file in ("evaluate.py", "private/example.json"):
            files[file] = (BUILTIN_FOLDER / "lars-paper" / file).read_bytes()
        files["private/inputs/.gitkeep"] = ""
        files["private/references/.gitkeep"] = ""
    elif kind == "competition":
        files["split.py"] = render("split.py")
    elif kind == "repository":
        files["private/.gitkeep"] = ""
    else:
        files |= _toy_data() | {"start/train.py": render("train.py")}
    return files


def _toy_data() -> dict[str, str | bytes]:
    rng = random.Random(0)
    points = [round(rng.uniform(-3, 3), 3) for _ in range(200)]
    rows = [(key, x, round(x * x + rng.gauss(0, 0.3), 3)) for key, x in enumerate(points)]
    return {
        "data/train.csv": "id,x,y\n" + "".join(f"{key},{x},{y}\n" for key, x, y in rows[:120]),
        "data/test.csv": "id,x\n" + "".join(f"{key},{x}\n" for key, x, _ in rows[120:]),
        "private/answers.csv": "id,y\n" + "".join(f"{key},{y}\n" for key, _, y in rows[120:]),
    }


def _paper_text(paper: Path) -> str:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        if paper.suffix.lower() == ".pdf":
            text = "\n\n".join(page.extract_text() for page in pypdf.PdfReader(paper).pages)
        else:
            text = paper.read_text(encoding="utf-8-sig")
    except (ValueError, pypdf.errors.PyPdfError, pypdf.errors.DependencyError) as error:
        raise EventflowError(f"Cannot read {paper}: {error}. Give a PDF, or Markdown in UTF-8.") from None
    if not text.strip():
        raise EventflowError(f"{paper} holds no text. If it is a scan, convert it to Markdown first.")
    return text.encode(errors="replace").decode()
