"""Turning a batch of a table's own items into the changes that an edit makes to them."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypedDict

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.model.batches import RawItems
from dynaferry.model.changes import Change
from dynaferry.model.edits import Editor
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.writes import Operation, WriteBatch
from dynaferry.state.journal import identity

# Pieces are small because a change holds its item decoded, which takes many times the memory.
_PIECE_BYTES = 64 << 10


def edits_of(
    batch: RawItems, editor: Editor, keys: KeySchema, journalled: frozenset[bytes]
) -> WriteBatch:
    """Return the changes for the batch, or only for its start if they are marked `unfinished`.

    An item in `journalled` may have been edited by an earlier run. Its write has no change, and
    only collects that run's outcome.
    """
    changes: dict[int, tuple[Key, Change | None]] = {}
    rejected: dict[int, str] = {}
    held, decode = 0, _decoder(editor.needed)
    for index, encoded in enumerate(batch.records):
        if held > _PIECE_BYTES:
            piece = replace(batch.slice(0, index), progress=0)
            return replace(writes_of_changes(piece, changes, rejected), unfinished=True)
        item = decode(encoded)
        if journalled and identity(keys.key(item)) in journalled:
            changes[index] = keys.key(item), None
            continue
        try:
            if change := editor.change(item):
                changes[index] = keys.key(item), change
                held += len(encoded)
        except BadRecordError as error:
            rejected[index] = str(error)
    return writes_of_changes(batch, changes, rejected)


@lru_cache(maxsize=64)
def _decoder(names: frozenset[str] | None) -> Callable[[bytes], Any]:
    """Make a function that decodes these attributes of an item, or else all."""
    fields = dict.fromkeys(names or (), Any)
    some = TypedDict("some", fields, total=False)  # type: ignore[misc]
    return msgspec.json.Decoder(Any if names is None else some).decode


def writes_of_changes(
    batch: RawItems, changes: dict[int, tuple[Key, Change | None]], rejected: dict[int, str]
) -> WriteBatch:
    """Make a batch of writes from changes and rejects, each under its record's index."""
    return WriteBatch(
        batch=batch,
        operations=[
            Operation.DELETE if change and change.after is None else Operation.PUT
            for _, change in changes.values()
        ],
        keys=[key for key, _ in changes.values()],
        items=[batch.records[index] for index in changes],
        owners=list(changes),
        changes=[change for _, change in changes.values()],
        rejected=rejected,
    )
