"""Finds the examples in the manual's pages.

- A `sh` block holds `dynaferry` commands, and a `python` block holds a program. Both are run.
- A `text` block straight after one of those shows what it printed. If the commands should not
  exit with 0, its last line says so, as in `[exit status 1]`.
- A block after a line that ends in "as `NAME`:" is a file that later examples read.
"""

import re
import shlex
from dataclasses import dataclass

from support.servers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(
    r"(?:as\s`(?P<file>[\w.]+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)(?:\[exit status (?P<status>\d)\]\n)?^```\n)?",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    file: str | None
    # Where the page shows the block's output, as positions in the page's text.
    output: slice | None
    status: int

    def commands(self):
        """Yield each command's arguments."""
        for line in self.text.splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "dynaferry", line
                yield words[1:]


def blocks(page):
    return [
        Block(
            language=found["language"],
            text=found["text"],
            file=found["file"],
            output=None if found["output"] is None else slice(*found.span("output")),
            status=int(found["status"] or 0),
        )
        for found in _BLOCK.finditer(page.read_text())
    ]


def write_outputs(page, printed):
    """Replace the outputs that the page shows. `printed` pairs each block with its output."""
    text = page.read_text()
    for block, output in reversed(printed):
        if block.output:
            text = text[: block.output.start] + output + text[block.output.stop :]
    page.write_text(text)


def anchors(page):
    """Return the names that GitHub gives to the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", _BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
