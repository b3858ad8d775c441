"""How the cells of a CSV file are written: the delimiter, quotes, escapes and empty cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Self

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Format
from dynaferry.formats.csv.formula_guards import unguarded
from dynaferry.formats.reading import Input
from dynaferry.formats.tabular.headers import HEAD_ROWS, names_expected

DELIMITERS = ",;\t|"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """What it takes to split a line into cells."""

    delimiter: str
    quote: str | None = '"'
    escape: str | None = None
    # A space follows each delimiter, and belongs to no cell.
    spaced: bool = False

    @classmethod
    def of(cls, format: Format, delimiter: str, spaced: bool = False) -> Self:
        quote = '"' if format.quote is None else format.quote
        for flag, mark in (("--quote", quote), ("--escape", format.escape)):
            if mark is None or (flag, mark.lower()) == ("--quote", "none"):
                continue
            if len(mark) != 1 or mark in delimiter + " \r\n":
                raise DynaferryError(
                    f"{flag} {quoted(mark)} must be one character, other than the delimiter"
                    + (", or 'none'." if flag == "--quote" else ".")
                )
        return cls(
            delimiter=delimiter,
            quote=quote if len(quote) == 1 else None,
            # A doubled quote is always understood.
            escape=None if format.escape == quote else format.escape,
            spaced=spaced,
        )

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        return csv.reader(
            self._with_plain_escapes(lines, self.escape) if self.escape else lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=self.spaced,
            strict=strict,
        )

    def _with_plain_escapes(self, lines: Iterable[str], escape: str) -> Iterator[str]:
        r"""Double each escape that precedes no special character, so that it stays in the cell.

        `csv` drops every escape, which would spoil `C:\temp` and MySQL's `\N`.
        """
        special = escape + self.delimiter + (self.quote or "\"'") + "\r\n"
        pair = re.compile(re.escape(escape) + "(.?)", re.DOTALL)
        for line in lines:
            yield pair.sub(lambda m: m[0] if m[1] and m[1] in special else escape + m[0], line)

    def masked(self, text: str) -> str:
        """Cut each quoted cell down to one quote, and replace what is escaped with `_`."""
        if self.escape:
            text = re.sub(re.escape(self.escape) + ".", "_", text, flags=re.DOTALL)
        if not self.quote:
            return text
        q, before = re.escape(self.quote), re.escape(DELIMITERS + self.delimiter + " \r\n")
        return re.sub(f"(?<![^{before}]){q}(?:[^{q}]++|{q}{q})*+{q}?", '"', text)


def parse_delimiter(given: str | None) -> str | None:
    delimiter = "\t" if given in ("tab", "\\t") else given
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise DynaferryError(f"--delimiter {quoted(given)} must be one character, or 'tab'.")
    return delimiter


def plain_cells(cells: list[str], source: Input) -> list[str]:
    """Remove the guards of formulas, and empty the cells that hold the text of `--null`."""
    null = source.format.null
    if null and null in cells:
        cells = ["" if cell == null else cell for cell in cells]
    return unguarded(cells, source)


def choose_delimiter(head: list[str], default: str, source: Input) -> str:
    """Choose the delimiter that divides the header and most rows below it in the same way."""
    dialect = Dialect.of(source.format, default)
    masked = io.StringIO(dialect.masked("".join(head)), newline="")
    lines = list(islice((line for line in masked if line.strip(DELIMITERS + " \r\n")), HEAD_ROWS))
    columns = source.format.columns
    if len(columns) == 1 or not lines:
        return default
    ranks = {mark: rank for mark in DELIMITERS if (rank := _rank(mark, lines, head, source))}
    others = [rank for mark, rank in ranks.items() if mark != "," and rank.start == 0]
    # Commas that are all followed by a space may be punctuation, as in `Price, EUR`.
    if "," in ranks and others and lines[0].count(",") == lines[0].count(", "):
        ranks[","] = min(ranks[","], max(others))
    best = [mark for mark, rank in ranks.items() if rank == max(ranks.values())]
    if not best or (default == "\t" and default in best):
        return default
    if len(best) > 1 and (columns or any(mark in lines[0] for mark in best)):
        options = ["--delimiter " + ("tab" if mark == "\t" else f"'{mark}'") for mark in best]
        raise DynaferryError(
            f"{source.name} divides into columns at {' and at '.join(map(quoted, best))} alike. "
            f"Give {' or '.join(options)}."
        )
    return best[-1]


class _Rank(NamedTuple):
    """How well a delimiter fits. The fields are in order of weight, and more is better."""

    # It sets apart a column that the job names.
    named: bool
    # The number of lines above its table, negated so that fewer is better.
    start: int
    even_rows: int


def _rank(delimiter: str, lines: list[str], head: list[str], source: Input) -> _Rank | None:
    """Rate one delimiter, or return `None` if it does not divide the file.

    `lines` are the first lines of `head` that hold something, with their quoted cells masked.
    """
    widths = [line.count(delimiter) + 1 for line in lines]
    start = _table_start(widths)
    if count := len(source.format.columns):
        return _Rank(False, 0, widths.count(count)) if count in widths or start == 0 else None
    if source.format.skip_rows is not None and widths[0] == 1:
        return None
    rows = islice(Dialect.of(source.format, delimiter).reader(head, strict=False), HEAD_ROWS)
    named = any(len(row) > 1 and names_expected(row, source.expected) for row in rows)
    if start is None:
        return _Rank(True, -len(lines), 0) if named else None
    return _Rank(named, -start, widths.count(widths[start]))


def _table_start(widths: list[int]) -> int | None:
    """Find the line on which the table starts.

    It and the next line have several cells, and at least half of the lines from it on have its
    width.
    """
    for at, width in enumerate(widths):
        rest = widths[at:]
        if min(rest[:2]) > 1 and rest.count(width) * 2 >= len(rest):
            return at
    return None
