"""The file that lists the items which a resumed job may have counted under two keys."""

from pathlib import Path

import msgspec

from dynaferry.base.durable_files import whole_file
from dynaferry.model.keys import KeySchema
from dynaferry.state.jobs import JobState
from dynaferry.state.local_store import current_store
from dynaferry.state.upgrades.questions import journalled_key


def keep_counted_twice(job: JobState, schema: KeySchema, keys: list[str]) -> None:
    """Write the journal's keys to a file that outlasts the job, and name it in the job's record."""

    def write(path: Path) -> None:
        with whole_file(path, path.with_suffix(".partial")) as file:
            for text in keys:
                line = {"dynaferry_counted_twice": 1, "key": journalled_key(text, schema)}
                file.write(msgspec.json.encode(line) + b"\n")

    store, name = current_store(), f"counted-twice/{job.id}-{int(job.record.began or 0)}.jsonl"
    store.change(name, write)
    job.record.counted_twice, job.record.counted_twice_file = len(keys), f"{store.location}/{name}"
