import io
import json
import random
from contextlib import closing

import pytest

from dynaferry.connectors.iceberg import groups, pending
from dynaferry.connectors.iceberg.key_digests import digests_of
from dynaferry.model.writes import Operation, WriteBatch


def batch_of(writes):
    return WriteBatch(
        batch=None,
        operations=[operation for _, operation in writes],
        keys=[key for key, _ in writes],
        items=[json.dumps({"id": {"S": key[0]}}).encode() for key, _ in writes],
        owners=range(len(writes)),
    )


def places(by_file):
    return {(file, position) for file, positions in by_file.items() for position in positions}


@pytest.mark.parametrize("shares", [1, 2, 7])
@pytest.mark.parametrize("count", [1, 9, 2000])
@pytest.mark.parametrize("data_files", [0, 4])
def test_matching_equals_a_dict_of_the_last_writes(
    data_files, count, shares, tmp_path, monkeypatch
):
    chance = random.Random(f"{data_files} {count} {shares}")
    monkeypatch.setattr(pending, "_SHARE_WRITES", count // shares + 1)
    monkeypatch.setattr(pending, "_BLOCK_ROWS", chance.randint(count // 20 + 1, count + 1))
    monkeypatch.setattr(pending, "_SEARCH_BYTES", chance.choice([1, 3000, 1 << 20]))
    monkeypatch.setattr(groups, "_BUFFER_BYTES", chance.choice([1, 3000, 1 << 20]))
    # Keys repeat among the writes and among the rows. With 2,000 writes, some rows that no write
    # names have a digest that starts as a write's does.
    keys = [(f"key {n}",) for n in range(2 * count)]
    writes = [(chance.choice(keys[:count]), chance.choice(list(Operation))) for _ in range(count)]
    files = [chance.choices(keys, k=chance.randint(0, 3 * count)) for _ in range(data_files)]
    with closing(pending.Pending(tmp_path)) as waiting:
        size = chance.randint(1, count // 3 + 1)
        for start in range(0, count, size):
            waiting.add(batch_of(writes[start : start + size]))
        matches = waiting.match(io.BytesIO(b"".join(digests_of(rows))) for rows in files)

    last = {key: (at, operation) for at, (key, operation) in enumerate(writes)}
    puts = [(at, key) for at, (key, operation) in enumerate(writes) if operation is Operation.PUT]
    assert set(matches.outdated) == {n for n, (at, key) in enumerate(puts) if last[key][0] != at}
    for operation, found in (
        (Operation.PUT, matches.replaced),
        (Operation.DELETE, matches.deleted),
    ):
        assert places(found) == {
            (file, position)
            for file, rows in enumerate(files)
            for position, key in enumerate(rows)
            if key in last and last[key][1] is operation
        }
