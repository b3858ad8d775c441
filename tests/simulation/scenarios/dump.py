"""A table into one file, which may replace an older one."""

from pathlib import Path

from dynaferry.base.options import Format
from dynaferry.spec.job import JobSpec
from simulation.checks import check_counts, check_items, check_versions, require
from simulation.files import read_items
from simulation.scenarios import common

_OLDER = b"an older file\n"


def dump_table(world):
    chance = world.chance
    source, keys, writer = common.draw_source(world)
    path = Path(chance.choice(["items.jsonl", "items.jsonl.gz"]))
    overwrite = chance.random() < 0.5
    if overwrite:
        path.write_bytes(_OLDER)
    writer.start()

    def is_written():
        return path.exists() and path.read_bytes() != _OLDER

    def check_whole_or_untouched():
        if is_written():
            check_versions(common.by_key(keys, read_items(path)), writer.versions)
        else:
            require(path.exists() == overwrite, "Harmless", "the older file is gone")

    spec = JobSpec(
        command="copy",
        source="ddb://source",
        target=str(path),
        format=Format(to_format="dynamodb-json", overwrite=overwrite),
        read=common.draw_read(chance),
    )
    summary = world.complete(spec, is_written, after_each_run=check_whole_or_untouched)

    require(is_written(), "Resumable", "the file is not written")
    items = read_items(path)
    check_versions(common.by_key(keys, items), writer.versions)
    check_counts(summary, read=len(items), written=len(items))
    check_items(source.items, writer.items, "Harmless")
