"""Marking every item of a table that an application is writing to, and clearing the marks."""

from dataclasses import replace

from dynaferry.base.options import Mark
from dynaferry.spec.job import JobSpec
from simulation.checks import check_counts, check_items, require
from simulation.scenarios import common

_ATTRIBUTE = "migrate"


def mark_and_clear(world):
    table, _, writer = common.draw_source(world, stream_view="NEW_IMAGE")
    originals = list(table.items)
    writer.start()
    read = common.draw_read(world.chance)
    spec = JobSpec(command="mark", source="ddb://source", target="ddb://source", read=read)

    summary = world.complete(spec)

    unmarked = {key: _without_mark(item) for key, item in table.items.items()}
    check_items(unmarked, writer.items, "Harmless")
    for key in originals:
        # The application's put or delete goes through the stream just as well.
        is_marked = key in writer.replaced or _ATTRIBUTE in table.items[key]
        require(is_marked, "Resumable", f"{key} is not marked")
    check_counts(summary, rejected=0)

    writer.start()
    summary = world.complete(replace(spec, mark=Mark(clear=True)))

    check_items(table.items, writer.items, "Harmless or Resumable")
    check_counts(summary, rejected=0)


def _without_mark(item):
    return {name: value for name, value in item.items() if name != _ATTRIBUTE}
