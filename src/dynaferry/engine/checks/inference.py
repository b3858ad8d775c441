"""Choosing, for `--infer`, the type that every cell of a column can take without loss."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from dynaferry.base.errors import quoted
from dynaferry.base.options import Shape
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.connectors.source import Source
from dynaferry.engine.checks.keys_and_types import type_flags
from dynaferry.model.batches import TextColumns
from dynaferry.model.casts import SWAP_MARKS, null_advice
from dynaferry.model.keys import KeySchema
from dynaferry.model.numbers import MAX_DIGITS
from dynaferry.model.shaper import Shaper

_NUMBER = re.compile(r"(?!-0(?:\.0+)?$)-?(?:0|[1-9][0-9]*)(?:\.([0-9]+))?")
_NUMBER_LIKE = re.compile(r"[+-]?[$€£]?(?:[0-9][0-9,]*\.?|\.[0-9])[0-9]*(?:[eE][+-]?[0-9]+)?%?")


@dataclass
class _Column:
    decimal_comma: bool
    boolean: bool = True
    numbers: int = 0
    # These are the first cell that is not a plain number, and whether most cells up to it looked
    # like numbers.
    non_number: str | None = None
    looks_numeric: bool = True
    # This has an example cell for each count of decimals. Whole numbers, even 1.0, suit any
    # count.
    by_scale: dict[int, str] = field(default_factory=dict)
    # `respelled` is a cell that ends in a zero which DynamoDB drops. `padded` is such a cell that
    # is not a whole number.
    respelled: str | None = None
    padded: str | None = None

    def see(self, cells: Collection[str]) -> None:
        self.boolean = self.boolean and all(cell.lower() in ("true", "false") for cell in cells)
        if self.non_number is not None:
            return
        for cell in cells:
            match = _NUMBER.fullmatch(self._with_point(cell))
            if not match or len(match[0].lstrip("-").replace(".", "")) > MAX_DIGITS:
                alike = sum(bool(_NUMBER_LIKE.fullmatch(self._with_point(c))) for c in cells)
                self.non_number = cell
                self.looks_numeric = self.numbers + alike >= len(cells) - alike
                return
            if decimals := match[1]:
                self._see_decimals(cell, decimals)
        self.numbers += len(cells)

    def _with_point(self, cell: str) -> str:
        return cell.translate(SWAP_MARKS) if self.decimal_comma else cell

    def _see_decimals(self, cell: str, decimals: str) -> None:
        if decimals.endswith("0"):
            self.respelled = self.respelled or cell
        if decimals.strip("0"):
            self.by_scale.setdefault(len(decimals), cell)
            if decimals.endswith("0"):
                self.padded = self.padded or cell

    @property
    def type(self) -> str | None:
        return "BOOL" if self.boolean else None if self.why_text else "N"

    @property
    def why_text(self) -> str | None:
        if self.non_number is not None:
            shown, text = quoted(self.non_number), self._with_point(self.non_number)
            if re.match(r"-?0[0-9]", text):
                return f"{shown} would lose its leading zero"
            if _NUMBER.fullmatch(text):
                return f"{shown} has over {MAX_DIGITS} digits"
            if not self.decimal_comma and re.fullmatch(r"-?[0-9.]+,[0-9]+", text):
                return f"{shown} has a comma; if that is the decimal mark, give --decimal-comma"
            return f"{shown} is not a plain number{null_advice(self.non_number)}"
        # A dropped zero loses nothing from prices like 12.50, but 1.10 beside 1.9 is a version.
        if self.padded and len(self.by_scale) > 1:
            scale = len(self._with_point(self.padded).partition(".")[2])
            other = next(cell for own, cell in self.by_scale.items() if own != scale)
            return f"{quoted(self.padded)} beside {quoted(other)} may be a version"
        return None


async def infer_types(
    source: Source, shape: Shape, keys: KeySchema | None, reporter: Reporter
) -> dict[str, str]:
    columns: dict[str, _Column] = {}
    read = 0
    async for batch in source.read(source.info.parts.stages[0][0], None):
        text_columns = batch.records.columns if isinstance(batch, TextColumns) else ()
        for name, cells in zip(batch.columns or (), text_columns, strict=False):
            distinct = dict.fromkeys(cells)
            distinct.pop("", None)
            if distinct:
                columns.setdefault(name, _Column(shape.decimal_comma)).see(distinct)
        read += batch.count
        reporter.progress(Progress("Inferring types", read))
    shaper = Shaper(replace(shape, transform=None), None)
    # The table already declares the types of its keys.
    declared = {
        c.casefold()
        for name in (keys.types if keys else ())
        if (name,) not in shaper.sets
        for c in shaper.columns_behind(name)
    }
    # A type for one of these columns would be applied to the value that `--set` puts in its
    # place.
    overwritten = Shaper(replace(shaper.shape, types=dict.fromkeys(columns, "S")), None).set_types
    undecided = {
        name: column
        for name, column in columns.items()
        if name not in {*shape.types, *overwritten} and name.casefold() not in declared
    }
    chosen = {name: column.type for name, column in undecided.items() if column.type}
    reporter.note(
        f"Inferred: {type_flags(chosen)}"
        if chosen
        else "Inferred no types: every column stays as it is."
    )
    _explain(undecided, reporter)
    return chosen


def _explain(columns: dict[str, _Column], reporter: Reporter) -> None:
    respelled = [
        f"{quoted(name)} ({column.padded or column.respelled})"
        for name, column in columns.items()
        if column.type == "N" and column.respelled
    ]
    if respelled:
        reporter.note(
            f"DynamoDB drops a number's trailing zeros, as in {', '.join(respelled)}. To keep a "
            "column as it is written, give --type COLUMN:S."
        )
    for name, column in columns.items():
        if column.type is None and column.looks_numeric:
            reporter.note(f"{quoted(name)} stays text, as {column.why_text}.")
