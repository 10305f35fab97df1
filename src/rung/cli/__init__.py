"""The `rung` command."""

import os
import sys
import warnings

from rung.errors import RungError, RungWarning, on_command_line
from rung.runtime import progress


def main(arguments: list[str] | None = None) -> None:
    """Runs a command and exits: with 2 for a user's mistake, and 130 after Ctrl-C."""
    from rung.cli.app import app

    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with warnings.catch_warnings(), progress.shown(True), on_command_line():
            warnings.simplefilter("once", RungWarning)
            warnings.showwarning = lambda message, *_, **__: _complain(f"Warning: {message}")
            app(arguments, prog_name="rung", obj=arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (RungError, OSError) as error:
        _complain(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        _complain("Error: out of memory. Use fewer rows or columns, or --model linear.")
        sys.exit(2)


def _complain(message: str) -> None:
    from rung.cli.messages import tell

    tell(message)
