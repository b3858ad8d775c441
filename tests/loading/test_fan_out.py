"""A transform that makes many items of one is held in pieces, and still resumes exactly."""

import tracemalloc

import pytest

import dynaferry
from dynaferry import Job, Pace, Shape
from dynaferry.engine.encoding import general_path
from dynaferry.engine.pipeline import transfer
from support.command import read_items, rows_csv, write
from support.db import numbered

FAN_OUT = """
def fan(row):
    return [{"id": f"{row['id']}/{n}", "text": "x" * 3000} for n in range(10)]
"""


def test_memory_does_not_grow_with_what_a_batch_becomes():
    def fan(row):
        return [{"id": f"{row['id']}/{n}", "text": "x" * 10_000} for n in range(10)]

    dynaferry.copy(rows_csv(1), "warm.jsonl.zst", shape=Shape(transform=fan))
    tracemalloc.start()
    try:
        summary = dynaferry.copy(rows_csv(1000), "out.jsonl.zst", shape=Shape(transform=fan))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (summary.written, peak < 30 << 20) == (1000, True)


@pytest.mark.parametrize("source", ["file", "table"])
def test_workers_give_every_piece(db, source):
    end = rows_csv(200) if source == "file" else str(db.create(items=numbered(400)))
    shape = Shape(transform=write("fan.py", FAN_OUT) + ":fan")

    summary = dynaferry.copy(end, "out.jsonl", shape=shape, pace=Pace(workers=2))

    assert summary.written == (200 if source == "file" else 400)
    assert len({item["id"]["S"] for item in read_items("out.jsonl")}) == 10 * summary.written


def test_a_stop_between_two_pieces_repeats_none_of_them(monkeypatch):
    monkeypatch.setattr(general_path, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(transfer, "TICK_SECONDS", 0)
    stops = ["k1020"]

    def twice(row):
        if row["id"] in stops:
            stops.clear()
            raise dynaferry.DynaferryError("Stop here.")
        return [row, row]

    shape = Shape(transform=twice, limit=1100)
    with pytest.raises(dynaferry.StoppedError):
        dynaferry.copy(rows_csv(1200), "out.jsonl", shape=shape)
    summary = dynaferry.copy("rows.csv", "out.jsonl", shape=shape, job=Job(resume=True))

    assert summary.read == 1100
    ids = [item["id"]["S"] for item in read_items("out.jsonl")]
    assert ids == [f"k{n}" for n in range(1100) for _ in range(2)]
