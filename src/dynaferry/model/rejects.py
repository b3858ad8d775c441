"""A bad record, and what later records have done to its item."""

from collections.abc import Mapping
from dataclasses import dataclass

from dynaferry.model.keys import Key

# What later records have replaced of a reject's item: all of it, none of it, or these attributes.
# It is `None` if that is not known.
Replaced = bool | tuple[str, ...] | None


def combined(first: Replaced, second: Replaced) -> Replaced:
    """Return what two writes to one key replace together, in either order."""
    if first is True or second is True:
        return True
    if first is None or second is None:
        return None
    return tuple(sorted({*(first or ()), *(second or ())})) or False


@dataclass(frozen=True, slots=True)
class History:
    """What a rejects file says about a record, besides the record."""

    # The target's key that it had when it was rejected, if that could be read.
    key: Key | None = None
    replaced: Replaced = None
    # The column types of its job. `None` in version 1, which did not record them.
    types: Mapping[str, str] | None = None
    # The paths that its job masked.
    masked: tuple[str, ...] = ()

    def replaced_under(self, key: Key | None) -> Replaced:
        """Return what was replaced, or `None` if the record's key is not the one that it had."""
        return self.replaced if self.key in (None, key) else None


@dataclass(frozen=True, slots=True)
class Reject:
    """A bad record on its way to the rejects file."""

    # Its line in that file: a JSON object that still lacks `job` and `replaced`.
    text: bytes
    key: Key | None
    # What the records that follow it in its batch have replaced of its item.
    replaced: Replaced
