"""The `dynaferry` command."""

import difflib
import gc
import os
import signal
import sys
import traceback
from argparse import Namespace

from dynaferry.cli.help import Parser
from dynaferry.cli.parser import build_parser


def main() -> None:
    parser = build_parser(only=sys.argv[1] if sys.argv[1:] else None)
    arguments, unknown = parser.parse_known_args()
    if unknown:
        _refuse_unknown(getattr(arguments, "parser", parser), unknown)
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
    from dynaferry.base.errors import DynaferryError, explain
    from dynaferry.cli import handlers
    from dynaferry.cli.console import Console, redacted

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # Under nohup, SIGHUP is ignored, and must stay so.
        if hasattr(signal, name) and (
            name != "SIGHUP" or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
        ):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    console = Console(getattr(arguments, "quiet", False), getattr(arguments, "yes", False))
    handler = getattr(handlers, "import_" if arguments.handler == "import" else arguments.handler)
    try:
        if getattr(arguments, "Shape.transform", None):
            console.reserve_stdout()
        return int(handler(arguments, console))
    except KeyboardInterrupt:
        console.end_progress()
        sys.stderr.flush()
        # Threads that are blocked on a pipe or a database would hold up an orderly exit.
        os._exit(130)
    except BaseException as error:
        if os.environ.get("DYNAFERRY_DEBUG"):
            sys.stderr.write(redacted(traceback.format_exc()))
        if isinstance(error, DynaferryError):
            handlers.show_partial_result(arguments, console, error)
        console.say(f"dynaferry: {explain(error)}")
        return error.exit_status if isinstance(error, DynaferryError) else 3
    finally:
        console.end_progress()
