"""The `tapec` command. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import traceback
from collections.abc import Sequence

from tapec.cli.options import Status, UsageError, message_of, parse
from tapec_runtime.errors import OptionError, TapecError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = parse(argv)
    from tapec.cli.commands import COMMANDS

    output = sys.stdout
    if isinstance(output, io.TextIOWrapper):
        output.reconfigure(errors="backslashreplace")
    try:
        # What the user's file prints must not end up in a redirected listing.
        with contextlib.redirect_stdout(sys.stderr):
            status, text = COMMANDS[options.command](options)
    except (UsageError, OptionError) as error:
        print(f"tapec: error: {getattr(error, 'cause', error)}", file=sys.stderr)
        return Status.USAGE
    except TapecError as error:
        print(f"tapec: {message_of(error)}", file=sys.stderr)
        return Status.REFUSED
    except (Exception, SystemExit):
        traceback.print_exc()
        return Status.RAISED
    try:
        print(text.rstrip("\n"), file=output, flush=True)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
    return status
