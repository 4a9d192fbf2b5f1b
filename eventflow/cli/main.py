"""The `eventflow` command. Modules of commands import heavy things inside them, so that --help is quick."""

import errno
import sys

import click

from eventflow import __version__
from eventflow.cli import (
    auditing,
    control,
    doctor,
    listing,
    repository,
    running,
    suite,
    tables,
    task,
    watching,
)
from eventflow.cli.help import SectionedGroup
from eventflow.cli.output import drop_unwritable_output, print_notice
from eventflow.cli.signals import unwinding_on_signals
from eventflow.core.errors import EventflowError


class _Commands(SectionedGroup):
    def invoke(self, ctx: click.Context) -> None:
        try:
            with unwinding_on_signals():
                super().invoke(ctx)
            sys.stdout.flush()  # A failed write must show here, and not as Python exits.
        except EventflowError as error:
            print_notice(f"Error: {error}")
            sys.exit(error.exit_code)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            sys.exit(0)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            print_notice(f"Error: Cannot write the output: {error.strerror}. Free some space.")
            sys.exit(EventflowError.exit_code)
        finally:
            drop_unwritable_output()


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="eventflow")
def main() -> None:
    """Autonomous ML research on a replayable event log.

    RUN is a run folder; left out, it is the one in ./runs that was last started or resumed. REF is stage:N,
    event:N, start, best or last.

    \b
    Example: eventflow run concrete
    """


for module in (running, repository, control, watching, listing, auditing, tables, suite, doctor):
    for command in module.COMMANDS:
        main.add_command(command)
main.add_command(task.task)
