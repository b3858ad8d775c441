"""Deciding whether the source's and the target's items under one key differ."""

import time
from dataclasses import dataclass
from typing import Literal

from dynaferry.engine.encoding.digests import compared_part, ignored_selector
from dynaferry.model.changes import Change
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.results import Difference
from dynaferry.model.values import Item

# DynamoDB never deletes an item whose TTL is older than this.
_FIVE_YEARS = 5 * 365 * 86400

# A "gone" item is on neither side, and a "rejected" one is in the source but cannot be shaped.
Verdict = Difference | Literal["same", "gone", "expired", "rejected"]


@dataclass(frozen=True, kw_only=True)
class Judge:
    """Compares a shaped source item with the target's. `keys` are the target's."""

    keys: KeySchema
    ignored: tuple[str, ...] = ()
    # These name each side's TTL attribute. For a live source it is the name before shaping, and for
    # any other source the name after it.
    source_ttl: str | None
    target_ttl: str | None
    # The target's TTL may delete an item that the source keeps, as when TTL is off in the source.
    target_may_expire: bool = False

    def verdict(
        self, key: Key, source: Item | None, expected: Item | None, actual: Item | None
    ) -> Verdict:
        """Compare `actual` with `expected`, which is what the `source` item gives for this key."""
        if expected is None and actual is None:
            return "gone"
        names = []
        if expected and actual:
            ours, theirs = (
                compared_part(one, ignored_selector(self.ignored)) for one in (expected, actual)
            )
            differing = Change(theirs, ours).changed_names()
            names = [name for name in ours | theirs if name in differing]
            if not names:
                return "same"
        key_item = self.keys.key_item(key)
        # Each table deletes expired items in its own time.
        if expected is None or _expired(source or {}, self.source_ttl):
            if actual is None or _expired(actual, self.target_ttl):
                return "expired"
            return Difference(kind="extra", key=key_item, actual=actual)
        if actual is None:
            if self.target_may_expire and _expired(expected, self.target_ttl):
                return "expired"
            return Difference(kind="missing", key=key_item, expected=expected)
        return Difference(
            kind="different", key=key_item, attributes=names, expected=expected, actual=actual
        )


def _expired(item: Item, ttl: str | None) -> bool:
    now = time.time()
    return ttl is not None and now - _FIVE_YEARS < float(item.get(ttl, {}).get("N", 0)) < now
