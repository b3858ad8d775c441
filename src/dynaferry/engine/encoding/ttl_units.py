"""Rejecting the records whose TTL is not in seconds, whichever path has encoded them."""

import re
from dataclasses import replace

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.model.expiry import check_seconds
from dynaferry.model.writes import WriteBatch


class TtlUnitCheck:
    """Checks encoded items. It decodes only those whose TTL is long or has an exponent."""

    def __init__(self, name: str, column: str) -> None:
        self._name, self._column = name, column
        encoded = re.escape(msgspec.json.encode(name))
        self._suspect = re.compile(
            encoded + rb':\s*\{\s*"N":\s*"\+?(?:[0-9]{12}|[0-9.]+[eE])'
        ).search

    def with_rejects(self, writes: WriteBatch) -> WriteBatch:
        """Return the writes, with each record whose TTL is in a finer unit turned into a reject."""
        if not any(map(self._suspect, writes.items)):
            return writes
        rejected = {}
        for owner, item in zip(writes.owners, writes.items, strict=True):
            try:
                if self._suspect(item) and (value := msgspec.json.decode(item).get(self._name)):
                    check_seconds(self._name, value, self._column)
            except BadRecordError as error:
                rejected[owner] = str(error)
        kept = writes.only([at for at, owner in enumerate(writes.owners) if owner not in rejected])
        return replace(kept, rejected=writes.rejected | rejected)
