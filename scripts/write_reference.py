"""Writes docs/commands.md from the command line's own help."""

import io
import os
from contextlib import redirect_stdout, suppress
from pathlib import Path

from dynaferry.cli.help_texts import COMMANDS
from dynaferry.cli.parser import build_parser

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
INTRODUCTION = """\
This page lists every option of every command. `make docs` writes it from `--help-all`.
In a terminal, `--help` shows only the options that most jobs need.
"""


def section(words):
    with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
        build_parser().parse_args([*words, "--help-all"])
    title = " ".join(["dynaferry", *words])
    return f"## {title}\n\n```text\n{shown.getvalue()}```\n"


def page():
    os.environ["COLUMNS"] = "120"
    sections = [section(name.split()) for name in ["", *COMMANDS]]
    return "\n".join([f"# Commands\n\n{INTRODUCTION}", *sections])


if __name__ == "__main__":
    PAGE.write_text(page())
