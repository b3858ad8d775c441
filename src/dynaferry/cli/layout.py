"""Fits sentences and tables to a terminal's width, whatever text they hold."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from dynaferry.cli.console import escape_controls

_GAP = "  "
_NARROWEST_COLUMN = 4


def wrapped(text: str, width: int, first: str = "", rest: str = "") -> Iterator[str]:
    """Wrap text. `first` starts the first line, and `rest`, of equal length, starts the others."""
    for number, line in enumerate(Text(escape_controls(text)).wrap(Console(), width - len(first))):
        yield (rest if number else first) + line.plain.rstrip()


def table(rows: Sequence[Sequence[str]], alignments: str, width: int) -> Iterator[str]:
    """Lay out rows, aligning each column `<` or `>`. Only left-aligned columns are cut short."""
    cells = [[escape_controls(cell[: 4 * width]) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    left = [at for at, alignment in enumerate(alignments) if alignment == "<"]
    while left and sum(widths) + len(_GAP) * len(widths) > width:
        widest = max(left, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_COLUMN:
            break
        widths[widest] -= 1
    for row in cells:
        line = "".join(_GAP + cell for cell in map(_pad_or_cut, row, widths, alignments))
        yield _pad_or_cut(line.rstrip(), width, "<").rstrip()


def _pad_or_cut(text: str, width: int, alignment: str) -> str:
    spare = width - cell_len(text)
    if spare < 0:
        # Three dots are used because `…` stands for a value in a key pattern.
        return set_cell_size(text, width - 3) + "..."
    return text + " " * spare if alignment == "<" else " " * spare + text
