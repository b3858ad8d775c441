"""The `dynaferry` command."""

import difflib
import gc
import os
import sys
import traceback
from argparse import Namespace

from dynaferry.base.errors import (
    DynaferryError,
    ErrorCode,
    OutputClosedError,
    error_code_of,
    explain,
)
from dynaferry.cli.advice import state_options
from dynaferry.cli.console import Console, redacted
from dynaferry.cli.ending import CLOSED_PIPE, Ending
from dynaferry.cli.help import Parser, UsageExit
from dynaferry.cli.parser import build_parser
from dynaferry.spec.commands import OPTIONS


def main() -> None:
    parser = build_parser(only=sys.argv[1] if sys.argv[1:] else None)
    arguments = _parse(parser)
    if arguments.version:
        from importlib.metadata import version

        print(f"dynaferry {version('dynaferry')}")
    elif arguments.completion:
        import shtab

        print(shtab.complete(build_parser(shtab.FILE), arguments.completion))
    elif arguments.command is None:
        parser.print_help()
    else:
        status = _run(arguments)
        # Otherwise Python would search every object for cycles once more as it exits.
        gc.freeze()
        sys.exit(status)


def _parse(parser: Parser) -> Namespace:
    try:
        arguments, unknown = parser.parse_known_args()
        if unknown:
            _refuse_unknown(getattr(arguments, "parser", parser), unknown)
    except UsageExit as refusal:
        understood = Namespace(command=next(iter(sys.argv[1:]), None), json="--json" in sys.argv)
        Ending(understood, Console()).end(2, "usage", refusal.message)
        raise
    return arguments


def _refuse_unknown(parser: Parser, unknown: list[str]) -> None:
    given = unknown[0].partition("=")[0] if unknown[0].startswith("-") else unknown[0]
    near = difflib.get_close_matches(given, parser.options(), n=1)
    parser.error(
        f"{given} is not expected here" + (f"; the nearest option is {near[0]}" if near else "")
    )


def _run(arguments: Namespace) -> int:
    # A job makes millions of short-lived objects and almost no cycles, so the collector can rest.
    gc.set_threshold(200_000, 5, 5)
    # pyarrow imports numpy, whose idle threads would each spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    console = Console(
        getattr(arguments, "quiet", False),
        getattr(arguments, "yes", False),
        state_options(arguments),
    )
    ending = Ending(arguments, console)
    try:
        ending.handle_signals()
        return ending.end(*_outcome(arguments, console))
    except KeyboardInterrupt:
        ending.end_interrupted()


def _outcome(arguments: Namespace, console: Console) -> tuple[int, ErrorCode | None, str]:
    """Run the command, and return its exit status, with the code and the message of a failure."""
    from dynaferry.cli import handlers

    handler = getattr(handlers, "import_" if arguments.handler == "import" else arguments.handler)
    try:
        if getattr(arguments, "Shape.transform", None):
            console.reserve_stdout()
        if arguments.command in OPTIONS:
            console.start_progress_log()
        return int(handler(arguments, console)), None, ""
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if OutputClosedError in (type(error), type(error.__cause__)):
            return CLOSED_PIPE, "other", explain(error)
        if os.environ.get("DYNAFERRY_DEBUG"):
            sys.stderr.write(redacted(traceback.format_exc()))
        if isinstance(error, DynaferryError):
            handlers.show_partial_result(arguments, console, error)
        console.say(f"dynaferry: {explain(error)}")
        status = error.exit_status if isinstance(error, DynaferryError) else 3
        return status, error_code_of(error), explain(error)
