"""Syntax highlighting, as a few classes that the pages and the terminal both colour."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from markupsafe import Markup

from eventflow.ui.escaping import printable

SHELL = "command.sh"
DIFF = "changes.diff"
_LEXED_CHARS = 40_000  # Some lexers take quadratic time.
_CLASSES = {
    "Token.Comment": "comment",
    "Token.Keyword": "keyword",
    "Token.Operator.Word": "keyword",
    "Token.Literal.String": "string",
    "Token.Literal.Number": "number",
    "Token.Name.Function": "name",
    "Token.Name.Class": "name",
    "Token.Generic.Heading": "name",
}
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "comment"}
_HERE_DOCUMENT = re.compile(
    r"""^(?P<line>.{0,300}?<<-? ?['"]?(?P<end>\w+)['"]?.{0,300}\n)(?P<body>(?s:.*?))^(?=(?P=end)$)""",
    re.MULTILINE,
)
_REDIRECTED_TO = re.compile(r"""> ?['"]?([\w./-]+\.\w+)""")


def pieces(text: str, file_name: str) -> Iterator[tuple[str, str]]:
    """The text in pieces, each with its class or with none. The file's name gives the language."""
    if file_name == DIFF:
        for line in re.findall(r".*\n|.+", text):
            yield _DIFF_CLASSES.get(line[0], ""), line
    elif len(text) > _LEXED_CHARS:
        yield "", text
    elif file_name == SHELL:
        yield from _shell_pieces(text)
    else:
        yield from _lexed(text, file_name)


def _shell_pieces(command: str) -> Iterator[tuple[str, str]]:
    """Models write whole programs in here-documents, which a shell's lexer takes for one string."""
    done = 0
    for match in _HERE_DOCUMENT.finditer(command):
        written = _REDIRECTED_TO.search(match["line"])
        file_name = written[1] if written else ""
        yield from _lexed(command[done : match.start("body")], SHELL)
        yield from _lexed(match["body"], "program.py" if "python" in match["line"] else file_name)
        done = match.end()
    yield from _lexed(command[done:], SHELL)


def _lexed(text: str, file_name: str) -> Iterator[tuple[str, str]]:
    path = PurePosixPath(file_name)
    lexer = _lexer(f"file{path.suffix}" if path.suffix else path.name)
    if lexer is None:
        yield "", text
        return
    for _, token, words in lexer.get_tokens_unprocessed(text):
        yield _class_of(str(token)), words


@lru_cache(maxsize=200)
def _lexer(file_name: str) -> Any:
    from pygments.lexers import find_lexer_class_for_filename

    found = find_lexer_class_for_filename(file_name)
    return found() if found else None


@lru_cache(maxsize=200)
def _class_of(token: str) -> str:
    return next((name for prefix, name in _CLASSES.items() if token.startswith(prefix)), "")


@lru_cache(maxsize=200)  # A live page shows the same code every second.
def as_html(text: str, file_name: str) -> Markup:
    span = Markup('<span class="{}">{}</span>')
    return Markup().join(
        span.format(name, words) if name else words for name, words in pieces(printable(text), file_name)
    )
