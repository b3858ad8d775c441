"""An argument parser with a one-screen `--help`, and every option under `--help-all`."""

import argparse
import re
import sys
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

_WIDTH = 78
_SHORT_HELP_EXAMPLES = 3


class UsageExit(SystemExit):
    """The command line could not be parsed, and `message` has been printed."""

    def __init__(self, message: str) -> None:
        super().__init__(2)
        self.message = message


class Parser(argparse.ArgumentParser):
    """The parser of one command. Without `common_options`, both kinds of help show everything."""

    def __init__(
        self,
        *,
        prog: str,
        description: str,
        epilog: str | None = None,
        examples: Sequence[str] = (),
        common_options: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        super().__init__(
            prog=prog,
            description=_wrap_description(description),
            epilog=epilog or _format_examples(prog, examples),
            add_help=False,
            allow_abbrev=False,
            formatter_class=_Formatter,
            **settings,
        )
        self._examples = examples
        self._common_options = common_options
        short_help = "show the common options" if common_options else "show this help"
        self.add_argument("-h", "--help", action=_ShowShortHelp, nargs=0, help=short_help)
        self.add_argument("--help-all", action="help", help="show the help with every option")

    def options(self) -> dict[str, argparse.Action]:
        """Return every option, under each of its flags."""
        # argparse has no public list of a parser's arguments. shtab reads this one too.
        return {flag: action for action in self._actions for flag in action.option_strings}

    def print_short_help(self) -> None:
        if not self._common_options:
            self.print_help()
            return
        examples = _format_examples(self.prog, self._examples[:_SHORT_HELP_EXAMPLES])
        short = argparse.ArgumentParser(
            prog=self.prog,
            usage=self.usage,
            description=self.description,
            epilog=f"{examples}\n\nFor every option, run `{self.prog} --help-all`.",
            add_help=False,
            formatter_class=_Formatter,
        )
        for action in self._actions:
            if not action.option_strings:
                short.add_argument(action.dest, metavar=action.metavar, help=action.help)
        group, options = short.add_argument_group("common options"), self.options()
        for action in (options[flag] for flag in self._common_options):
            value: dict[str, Any] = (
                {"action": "store_true"} if action.nargs == 0 else {"metavar": action.metavar}
            )
            group.add_argument(*action.option_strings, help=action.help, **value)
        short.print_help()

    def error(self, message: str) -> NoReturn:
        from dynaferry.cli.console import escape_controls, redacted, wrap_for_terminal

        # The option at fault may be one that `--help` leaves out.
        help_flag = "--help-all" if self._common_options else "--help"
        line = f"{self.prog}: {escape_controls(redacted(message))}. See `{self.prog} {help_flag}`."
        print(wrap_for_terminal(line), file=sys.stderr)
        raise UsageExit(line.removeprefix(f"{self.prog}: "))


class _ShowShortHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        assert isinstance(parser, Parser)
        parser.print_short_help()
        parser.exit()


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=30)


def _wrap_description(description: str) -> str:
    """Wrap the first paragraph, and leave any indented lines after it as they are."""
    paragraph, indent, rest = description.partition("\n  ")
    return textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False) + indent + rest


def _format_examples(command: str, examples: Sequence[str]) -> str:
    return "\n".join(["examples:", *(_wrap_example(f"{command} {one}") for one in examples)])


def _wrap_example(example: str) -> str:
    """Break a long example before an option, with a backslash so that it can still be pasted."""
    lines = [" "]
    for part in re.split(" (?=--)", example.rstrip()):
        if len(lines[-1]) > 1 and len(f"{lines[-1]} {part}") > _WIDTH:
            lines.append("     ")
        lines[-1] += f" {part}"
    return " \\\n".join(lines)
