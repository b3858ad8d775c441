"""The file that lists the items which a resumed job may have counted under two keys."""

import msgspec

from dynaferry.base.durable_files import whole_file
from dynaferry.model.keys import KeySchema
from dynaferry.state.folder import state_folder
from dynaferry.state.jobs import JobState
from dynaferry.state.upgrades.questions import journalled_key


def keep_counted_twice(job: JobState, schema: KeySchema, keys: list[str]) -> None:
    """Write the journal's keys to a file that outlasts the job, and name it in the job's record."""
    path = state_folder("counted-twice") / f"{job.id}-{int(job.record.began or 0)}.jsonl"
    with whole_file(path, path.with_suffix(".partial")) as file:
        for text in keys:
            key = journalled_key(text, schema)
            file.write(msgspec.json.encode({"dynaferry_counted_twice": 1, "key": key}) + b"\n")
    job.record.counted_twice, job.record.counted_twice_file = len(keys), str(path)
