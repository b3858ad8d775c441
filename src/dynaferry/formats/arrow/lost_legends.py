"""Rows from dynaferry that have no legend: what can replace it, and when they are refused."""

from collections.abc import Collection, Iterable

from dynaferry.base.errors import DynaferryError
from dynaferry.formats.arrow.choice import listed
from dynaferry.formats.arrow.columns import OVERFLOW
from dynaferry.formats.arrow.legend import Legend, TableLegend
from dynaferry.formats.arrow.overflow import LEGEND_START, READ_LEGEND_START

_AS_THEY_ARE = "To load the cells by their column types instead, call replace_schema_metadata()"


def refuse_rows_without_legends(overflows: Iterable[object]) -> None:
    """Refuse a frame that has rows with no legend, unless it also has rows that `read` made.

    Such a row is from an earlier version's Parquet, or the user has added it. Only beside the rows
    of `read` is it sure to be the user's.
    """
    lacks_one = False
    for cell in overflows:
        text = cell if isinstance(cell, str) else ""
        if text.startswith(READ_LEGEND_START):
            return
        lacks_one = lacks_one or not (text.startswith(LEGEND_START) or text == "{}")
    if lacks_one:
        raise DynaferryError(
            f"The frame has rows whose {OVERFLOW} does not say what their cells mean, as in the "
            "Parquet of dynaferry 0.2 and earlier. Sets, NULLs and names would change. Copy from "
            "the Parquet's path, or make the frame with dynaferry.read(PATH). If you added those "
            f"rows yourself, fill their {OVERFLOW} with '{{}}'."
        )


def outlived_metadata(name: str) -> DynaferryError:
    return DynaferryError(
        f"The rows of {name} come from Parquet of dynaferry 0.2 or earlier, whose metadata "
        "describes only the file that it was written in. Copy from that Parquet's path, or make "
        f"the table with dynaferry.read(PATH).to_arrow(). {_AS_THEY_ARE} and drop {OVERFLOW}."
    )


def fallback_legend(
    table: TableLegend, names: Collection[str], count: int | None, name: str
) -> Legend:
    """Give the legend for a table's rows that have none. Refuse a table that it cannot restore."""
    legend = table.legend
    if OVERFLOW in names or (legend.from_read and not table.rows):
        return legend.for_added_rows()
    needing = {*legend.folders, *(column for column, one in legend.columns.items() if one.inexact)}
    inexact = [column for column in names if column in needing]
    if inexact or 0 < table.rows < (count or 0):
        lost = f"the exact values of {listed(inexact)}" if inexact else "the meaning of some rows"
        raise DynaferryError(
            f"The columns of {name} are dynaferry's, but the one that has {lost} is gone. Keep the "
            f"column {OVERFLOW} when you choose columns. {_AS_THEY_ARE} on an Arrow table, or "
            "attrs.clear() on a pandas frame."
        )
    # Only a row's own legend can say which partition it is from.
    return Legend(columns=legend.columns)
