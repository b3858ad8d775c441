"""A table into a backup folder, and from there into a new table."""

import json
from pathlib import Path

from dynaferry.base.options import Write
from dynaferry.spec.job import JobSpec
from simulation.checks import check_counts, check_equal, check_items, check_versions
from simulation.files import read_items
from simulation.scenarios import common


def back_up_and_restore(world):
    source, keys, writer = common.draw_source(world)
    common.add_settings(source)
    writer.start()

    def summaries():
        return list(Path("backups").rglob("manifest-summary.json"))

    def check_backups():
        """A backup passes for whole once it has a summary."""
        for path in summaries():
            check_versions(common.by_key(keys, _items_of(path)), writer.versions)

    read = common.draw_read(world.chance)
    spec = JobSpec(command="copy", source="ddb://source", target="backups/", read=read)
    summary = world.complete(spec, summaries, after_each_run=check_backups)

    # With state on S3 a local backup starts again, even if a kill came just after it was whole.
    if not (world.is_portable and world.may_have_resent):
        check_equal(len(summaries()), 1, "Resumable", "the number of backups")
    check_backups()
    items = _items_of(max(summaries()))
    check_counts(summary, read=len(items), written=len(items))
    check_items(source.items, writer.items, "Harmless")

    write = Write(create=True, batch_size=world.chance.choice([2, 25]))
    summary = world.complete(
        JobSpec(command="copy", source="backups/", target="ddb://target", write=write)
    )

    check_items(common.check_creation(world, source).items, common.by_key(keys, items))
    check_counts(summary, read=len(items), written=len(items), ok=True)


def _items_of(summary_path):
    summary, items = json.loads(summary_path.read_bytes()), []
    for line in Path("backups", summary["manifestFilesS3Key"]).read_bytes().splitlines():
        items += read_items(Path("backups", json.loads(line)["dataFileS3Key"]))
    check_equal(summary["itemCount"], len(items), "Accounted for", "the manifest's count")
    return items
