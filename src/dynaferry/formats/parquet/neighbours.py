"""Finding the earlier Parquet file whose column types a new file should have."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow.layout import Layout, stored_layout
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.writing import Output

with needs_extra("parquet", "Writing Parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq


def latest_similar_file(output: Output, observed: ObservedItems) -> tuple[str, Layout] | None:
    """Return the path and layout of the latest neighbouring file of the same table, if any.

    Where the table is not known, a file with mostly the same attributes counts as the same table.
    """
    alike = [
        (path, layout)
        for path, layout in _layouts(output)
        if layout.shape == output.shape and _is_similar(layout, output.table, observed)
    ]
    return max(alike, key=lambda one: one[1].began, default=None)


def _layouts(output: Output) -> Iterator[tuple[str, Layout]]:
    for path, open_file in output.neighbours():
        # A file is ignored if another tool wrote it, or if it is being written or removed.
        with (
            suppress(pa.ArrowException, OSError, msgspec.DecodeError, DynaferryError),
            open_file() as stream,
        ):
            layout = stored_layout(pq.read_schema(stream), path)
            # Version 1 has no time, and chose narrow types for one file at a time.
            if layout and layout.began:
                yield path, layout


def _is_similar(layout: Layout, table: str | None, observed: ObservedItems) -> bool:
    if layout.table and table:
        return layout.table == table
    ours, theirs = observed.attributes.keys(), {column.attribute for column in layout.columns}
    return not ours or 2 * len(ours & theirs) > max(len(ours), len(theirs))
