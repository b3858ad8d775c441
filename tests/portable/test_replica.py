"""A job's folder comes back from S3 as it was at the last commit."""

import asyncio
import random
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from dynaferry.base.options import Connection
from dynaferry.base.reporting import Reporter
from dynaferry.runtime.runtime import with_runtime
from dynaferry.state.append_file import AppendFile
from dynaferry.state.databases import open_database
from dynaferry.state.local_store import current_store
from dynaferry.state.opening import using_state
from dynaferry.state.portable import changes, replica, store
from dynaferry.state.portable.bucket import Bucket
from dynaferry.state.portable.replica import download
from dynaferry.state.store import DamagedStateError

SCHEMA = "CREATE TABLE IF NOT EXISTS rows (id INTEGER PRIMARY KEY, data BLOB)"


@pytest.fixture
def in_state(db, monkeypatch, tmp_path):
    """Run a function with a store on S3, as a new run each time."""
    url = f"s3://{db.bucket()}/state"
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(store, "COMMIT_SECONDS", 3600)

    def run(work):
        async def main(runtime):
            async with using_state(url, partial(runtime.session, Connection()), Reporter()):
                await asyncio.sleep(0)
                return work(current_store())

        return with_runtime(main)

    return run


def content_of(folder):
    content = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.suffix == ".db":
            with closing(sqlite3.connect(path)) as database:
                assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                content[name] = database.execute("SELECT * FROM rows").fetchall()
        elif path.is_file() and not name.endswith(("-wal", "-shm")):
            content[name] = path.read_bytes()
    return content


class Writer:
    """Does at random all that a job does to its files."""

    def __init__(self, folder, chance):
        self.folder, self.chance = folder, chance
        (folder / "inner").mkdir(parents=True, exist_ok=True)
        self.path, self.keys = folder / "inner/a.db", folder / "keys"
        self.database = open_database(self.path, SCHEMA)
        self.file = AppendFile(self.keys, self.keys.stat().st_size if self.keys.exists() else 0)

    def step(self):
        chance, database = self.chance, self.database
        data = chance.randbytes(chance.choice([10, 3000, 40_000]))
        match chance.choices(range(9), [6, 2, 5, 1, 4, 1, 1, 1, 1])[0]:
            case 0:
                database.execute("REPLACE INTO rows VALUES (?, ?)", (chance.randrange(20), data))
            case 1:
                database.execute("DELETE FROM rows WHERE id % 3 = ?", (chance.randrange(3),))
            case 2:
                database.commit()
            case 3:
                database.rollback()
            case 4:
                self.file.append(data)
            case 5:
                self.file.close()
                self.file = AppendFile(self.keys, chance.randint(0, self.file.length))
            case 6:
                (self.folder / "new").write_bytes(data)
                (self.folder / "new").replace(self.folder / "whole")
            case 7:
                (self.folder / "whole").unlink(missing_ok=True)
            case 8:
                database.close()
                if chance.random() < 0.3:
                    self.path.unlink()
                self.database = open_database(self.path, SCHEMA)

    def close(self):
        self.database.close()
        self.file.close()


@pytest.mark.parametrize("seed", range(3))
def test_each_commit_gives_the_folder_back_while_old_segments_go(in_state, monkeypatch, seed):
    chance, dropped = random.Random(seed), []
    monkeypatch.setattr(changes, "_MOST_LOG_BYTES", 100_000)
    monkeypatch.setattr(changes, "PIECE_BYTES", 50_000)
    monkeypatch.setattr(replica, "_SPARE_COST", 300_000)
    remove = Bucket.remove
    monkeypatch.setattr(Bucket, "remove", lambda *call: dropped.extend(call[1]) or remove(*call))

    def work(before, store):
        claim = store.claim("job")
        assert content_of(claim.folder) == before
        with closing(Writer(claim.folder, chance)) as writer:
            for _ in range(10):
                for _ in range(chance.randint(1, 15)):
                    writer.step()
                claim.replica.capture(tidy=True)
                claim.replica.commit()
                copy = Path(f"copy-{chance.getrandbits(32)}").absolute()
                download(store.bucket, "job", store._job_head("job", fresh=True), copy)
                assert content_of(copy) == content_of(claim.folder)
        after = content_of(claim.folder)
        claim.release(keep=True)
        return after

    content = {}
    for _ in range(3):
        content = in_state(partial(work, content))
    assert dropped


def test_a_commit_uploads_no_more_as_the_state_grows(in_state, monkeypatch):
    sizes, call = [], Bucket._call

    def count_bytes(*arguments, **request):
        sizes[-1] += len(request.get("Body", b""))
        return call(*arguments, **request)

    def work(store):
        claim, chance = store.claim("job"), random.Random(1)
        monkeypatch.setattr(Bucket, "_call", count_bytes)
        with closing(Writer(claim.folder, chance)) as writer:
            for number in range(40):
                sizes.append(0)
                with writer.database:
                    row = number, chance.randbytes(100_000)
                    writer.database.execute("INSERT INTO rows VALUES (?, ?)", row)
                writer.file.append(chance.randbytes(100_000))
                claim.flush()
                claim.replica.wait_for_upload()

    in_state(work)
    # The new bytes go once in the head, as base64, and once in a segment.
    assert 450_000 < min(sizes[1:]) <= max(sizes[1:]) < 490_000


@pytest.mark.parametrize("damage", ["missing", "changed"])
def test_a_damaged_segment_is_named_and_the_job_can_be_forgotten(in_state, damage):
    def write_and_damage(store):
        claim = store.claim("job")
        with closing(Writer(claim.folder, None)) as writer:
            writer.file.append(random.randbytes(100_000))
        claim.release(keep=True)
        (name,) = store.names("jobs/job/segments/")
        body = store.bucket.get(name).body
        if damage == "missing":
            store.bucket.remove([name])
        else:
            store.bucket.put(name, body[:50_000] + bytes(8) + body[50_008:])
        return name

    name = in_state(write_and_damage)
    with pytest.raises(DamagedStateError, match=name):
        in_state(lambda store: store.claim("job"))
    assert in_state(lambda store: (store.forget("job"), store.job_ids())) == (True, [])
    assert in_state(lambda store: store.names("jobs/")) == []
