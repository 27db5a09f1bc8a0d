"""The command line's grammar, its help and its exit statuses."""

from __future__ import annotations

import argparse
import enum
import sys
from collections.abc import Sequence
from typing import Any

from tapec_runtime import __version__
from tapec_runtime.errors import TapecError


class Status(enum.IntEnum):
    DONE = 0
    WRONG = 1
    USAGE = 2
    REFUSED = 3
    RAISED = 4


class UsageError(Exception):
    """The command line names something that is not there, or cannot be read."""


def message_of(error: TapecError) -> str:
    """Return an error's text, without a location that is only the command's own script."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    if error.location and error.location.file == script:
        return "\n".join(filter(None, [error.cause, error.advice]))
    return str(error)


_EPILOG = """\
example arguments:
  Each ARG is a Python expression, evaluated among the file's globals and np:
  2.5, 'np.ones(3)', 'np.load("x.npy")', 'scale=0.1' or '*make_args()'.

examples:
  tapec show model.py:loss 'np.ones(3)' --wrt x
  tapec explain model.py:loss '*make_args()' --html loss.html
  tapec check model.py:loss '*make_args()' --wrt w,b
  tapec export model.py:loss '*make_args()' -o grad_loss.py

exit status:
  0  done
  1  check found a derivative that disagrees with finite differences
  2  bad command line, or a file that cannot be found or written
  3  tapec refused the function or its arguments
  4  the file, an ARG or the function raised an exception
"""


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    # Example arguments may follow options, and may start with a minus sign.
    options, rest = parser.parse_known_args(argv)
    if unknown := [each for each in rest if each.startswith("--") or options.command == "cache"]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.arguments = [*getattr(options, "arguments", []), *rest]
    return options


def _parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {
        "epilog": _EPILOG,
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }
    parser = argparse.ArgumentParser(
        "tapec", description="Inspect, check and export the gradient of a NumPy function.", **style
    )
    parser.add_argument("--version", action="version", version=f"tapec {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=f"{summary.capitalize()}.", **style
        )
        sub.add_argument("target", metavar="FILE.py:FUNCTION", help="or MODULE:FUNCTION")
        sub.add_argument("arguments", metavar="ARG", nargs="*", help="an example argument")
        sub.add_argument(
            "--wrt",
            type=_wrt,
            help="positions or names to differentiate, as in 0 or w,b (default: 0)",
        )
        sub.add_argument("--has-aux", action="store_true", help="the function returns (value, aux)")
        if name != "check":
            sub.add_argument("--value", action="store_true", help="use value_and_grad, not grad")
        if name in ("explain", "check"):
            sub.add_argument(
                "--backend",
                choices=["auto", "numpy", "native", "tape", "replay"],
                help="(default: auto)",
            )
        return sub

    page = {
        "metavar": "PAGE",
        "help": "write a page with the function and its adjoint side by side",
    }
    forms = command("show", "print the adjoint as source").add_mutually_exclusive_group()
    forms.add_argument("--ir", action="store_true", help="print the IR")
    forms.add_argument(
        "--llvm", action="store_true", help="call the function, and print its LLVM IR"
    )
    forms.add_argument("--html", **page)  # type: ignore[arg-type]
    explain = command("explain", "show what is watched, what is saved, and where each line runs")
    explain.add_argument("--html", **page)  # type: ignore[arg-type]
    explain.add_argument(
        "--run",
        action="store_true",
        help="call the function first, to report what ran and not the plan",
    )
    check = command("check", "compare the derivatives with finite differences")
    check.add_argument("--order", type=int, default=1, help="the highest order (default: 1)")
    export = command("export", "write the gradient as a module that needs no compiler")
    export.add_argument("-o", "--output", metavar="FILE", help="(default: grad_FUNCTION.py)")
    summary = "list or clear the cache of machine code"
    cache = commands.add_parser("cache", help=summary, description=f"{summary.capitalize()}.")
    cache.add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    return parser


def _wrt(text: str) -> int | str | tuple[int | str, ...]:
    parts = [part.strip() for part in text.removesuffix(",").split(",")]
    slots = tuple(int(part) if part.removeprefix("-").isdecimal() else part for part in parts)
    return slots if "," in text else slots[0]
