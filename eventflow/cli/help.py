"""--help, with commands and options grouped by job."""

from collections import defaultdict

import click

COMMANDS_BY_JOB = {
    "Start": ("run", "resume", "suite"),
    "Watch": ("list", "status", "ui", "transcript", "stages", "log"),
    "Take part": ("steer", "rewind", "reject", "stop"),
    "Use the result": ("commit", "predict", "report", "diff", "grade"),
    "Audit": ("sql", "replay", "reproduce", "verify"),
    "Copy and tidy": ("fork", "export", "gc"),
    "Set up": ("doctor", "task", "team"),
}
_WIDEST_TERM = 26  # A longer one has its explanation on the next line.


class SectionedOption(click.Option):
    section = "Options"


class SectionedCommand(click.Command):
    """Lists its general options, and then each section's."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, {SectionedOption.section: []})
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                sections[getattr(option, "section", SectionedOption.section)].append(row)
        _write_sections(formatter, sections)


class SectionedGroup(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = {name: command.get_short_help_str(100) for name, command in self.commands.items()}
        sections = {
            job: [(name, left.pop(name)) for name in names if name in left]
            for job, names in COMMANDS_BY_JOB.items()
        }
        _write_sections(formatter, sections | {"Other commands": list(left.items())})


def _write_sections(formatter: click.HelpFormatter, sections: dict[str, list[tuple[str, str]]]) -> None:
    """The explanations start in the same column in every section."""
    width = min(max(len(term) for rows in sections.values() for term, _ in rows), _WIDEST_TERM)
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl([(term.ljust(width), text) for term, text in rows], col_max=width)
