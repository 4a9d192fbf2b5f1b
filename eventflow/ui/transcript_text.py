"""The transcript for a terminal."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from eventflow.audit.status import condition
from eventflow.core.state import RunState
from eventflow.core.units import format_duration, headline
from eventflow.store.history import History
from eventflow.ui import activity, highlighting
from eventflow.ui.directions import direction_of
from eventflow.ui.escaping import printable
from eventflow.ui.passages import Passage
from eventflow.ui.phrases import count, opening
from eventflow.ui.transcript import Step, Transcript

_STYLES = {
    "comment": "dim",
    "keyword": "magenta",
    "string": "yellow",
    "number": "cyan",
    "name": "blue",
    "added": "blue",
    "removed": "red",
}


def _text(words: str, style: str = "") -> Text:
    return Text(printable(words.rstrip()), style=style)


def _with_margin(margin: str, text: Text) -> list[Text]:
    return [Text.assemble((margin, "dim"), line) for line in text.split("\n", allow_blank=True)]


def _passage(passage: Passage, *, prompts: bool) -> list[Text]:
    match passage.kind:
        case "told" if prompts:
            return [_text("  told:", "dim"), *_with_margin("  > ", _text(passage.text, "dim"))]
        case "told":
            size = count(len(passage.text), "character")
            return [_text(f"  told ({size}): {headline(passage.text, 80)}", "dim")]
        case "thought":
            return [_text("  thought:", "dim"), *_with_margin("    ", _text(passage.text, "italic"))]
        case "said":
            return _with_margin("    ", _text(passage.text))
        case "code":
            pieces = highlighting.pieces(printable(passage.text.rstrip()), passage.name)
            return _with_margin(
                "    ", Text.assemble(*((words, _STYLES.get(name, "")) for name, words in pieces))
            )
        case "output":
            return _with_margin("    │ ", _text(passage.text))
    if passage.failed:
        return _with_margin("    ", _text(f"✗ {passage.text}", "bold red"))
    return _with_margin("    ", _text(f"→ {passage.text}", "bold" if passage.page else "dim"))


def _step(step: Step, *, prompts: bool) -> Iterator[Text]:
    yield Text()
    yield _text(f"Step {step.number}", "bold") + _text(f"  {step.facts}", "dim")
    for item in step.items:
        if item.title:
            yield _text(f"  {item.title}", "bold red" if item.failed else "bold cyan")
        for passage in item.passages:
            yield from _passage(passage, prompts=prompts)


def _heading(state: RunState, transcript: Transcript) -> Iterator[Text]:
    opened = transcript.branch.opened
    yield _text(f"Branch {opened.branch}, {opened.worker}: {opening(opened)}.", "bold underline")
    for label, words in (("Bottleneck", opened.bottleneck), ("Plan", opened.plan)):
        if words:
            yield _text(f"{label}: {words}")
    yield _text(direction_of(state, transcript.branch).outcome)
    if (ended := transcript.branch.ended) and ended.lesson:
        yield _text(f"Lesson: {ended.lesson}")


def _unfinished(history: History, state: RunState, worker: str | None, *, crashed: bool) -> Iterator[Text]:
    """The commands whose end is not in the log, with their last lines."""
    for job in activity.running(state, worker, history.folder):
        if crashed:
            how = "Cut short by the crash"
        elif job.elapsed_ms is None:
            how = "Waiting for cores or GPUs"
        else:
            how = f"Running for {format_duration(job.elapsed_ms + activity.silence_ms(history, state))}"
        yield Text()
        yield _text(f"{how}: {headline(job.command, 80)}", "bold red" if crashed else "bold")
        if job.output:
            yield from _with_margin("    │ ", _text(job.output))


def show_transcripts(history: History, state: RunState, branches: Iterable[int], *, prompts: bool) -> None:
    """Lines are neither wrapped nor cut, so that code can be copied and searched."""
    now = condition(history, state)
    console = Console(soft_wrap=True)

    def show(lines: Iterable[Text]) -> None:
        with console.capture() as captured:
            console.print(Text("\n").join(lines))
        print(captured.get(), end="")

    for number in branches:
        transcript = Transcript(history, state, number)
        show(_heading(state, transcript))
        for step in transcript:
            show(_step(step, prompts=prompts))
        if transcript.is_latest and now in ("running", "crashed"):
            show(_unfinished(history, state, transcript.branch.opened.worker, crashed=now == "crashed"))
        print()
