"""The matching of digests, which divides its keys among files and workers."""

import random
from collections import Counter
from contextlib import closing

import pytest

from dynaferry.commands.verify import matcher
from dynaferry.commands.verify.matcher import Matcher, Side
from dynaferry.engine.encoding.digests import frame_of
from support.db import item, numbered


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("in_memory", [60, 2000, 10**6])
def test_dividing_the_keys_changes_no_result(monkeypatch, seed, in_memory):
    monkeypatch.setattr(matcher, "_IN_MEMORY_BYTES", in_memory)
    chance = random.Random(seed)
    digests = [bytes([n]) * 16 + bytes(4) for n in range(2)]
    source = [
        (
            b"%d" % chance.choice([0, chance.randrange(400)]),
            chance.choice([*digests, b""]),
            b"%d" % n,
        )
        for n in range(900)
    ]
    target = [(b"%d" % n, chance.choice(digests), b"") for n in range(100, 500)]
    found = []
    with closing(Matcher()) as matching:
        for side, rows in zip(Side, (source, target), strict=True):
            frames = b"".join(frame_of(rows[at : at + 7]) for at in range(0, len(rows), 7))
            found += matching.add(side, frames)
        found += matching.finish()

    last = {key: (digest, kept) for key, digest, kept in source}
    actual = {key: digest for key, digest, _ in target}
    differing = {
        key: kept if digest else None
        for key in last | actual
        for digest, kept in [last.get(key, (b"", None))]
        if digest != actual.get(key, b"")
    }
    mismatches = [one for matched in found for one in matched.mismatches]
    assert sorted((one.key, one.kept) for one in mismatches) == sorted(differing.items())
    assert sum(matched.same for matched in found) == len(actual.keys() - differing.keys())
    repeats = Counter(key for matched in found for key in matched.repeats)
    assert repeats == Counter(key for key, _, _ in source) - Counter(last.keys())


@pytest.mark.parametrize("workers", [1, 2])
def test_both_tables_are_read_at_once(cli, db, proxy, workers):
    source, target = db.create(items=numbered(40)), db.create(items=[*numbered(38), item("x")])
    gates = [
        proxy.gate(
            "Scan",
            lambda call, t=table: call.json["TableName"] == t.name and "Segment" in call.json,
        )
        for table in (source, target)
    ]
    running = cli.start("verify", source, target, "--workers", workers, "--json")
    for gate in gates:
        gate.wait()
    for gate in gates:
        gate.open()
    assert running.wait(1).counts("same", "missing", "extra") == (38, 2, 1)
