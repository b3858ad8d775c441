"""Estimating how many bytes a batch's records would take as text."""

from collections.abc import Sequence
from typing import Any

import msgspec

from dynaferry.model.batches import BATCH_BYTES, Batch, EncodedCells, Items, TextColumns


def batch_size(batch: Batch) -> int:
    match batch:
        case TextColumns():
            size = sum(map(len, map("".join, batch.records.columns)))
        case Items(records=EncodedCells(records=records)) | Items(records=records):
            size = _size(batch.texts or records)
        case _:
            size = _size(batch.records)
    return size + _size([one.content for one in batch.unreadable.values()])


def _size(records: Sequence[Any]) -> int:
    if set(map(type, records)) <= {bytes}:
        return sum(map(len, records))
    try:
        return len(msgspec.msgpack.encode(records, enc_hook=repr))
    except (ValueError, OverflowError, RecursionError):
        # A record cannot be encoded, so the batch is taken to be full.
        return BATCH_BYTES
