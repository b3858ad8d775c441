"""Choosing the records of a stream by their time and by `--where`."""

from collections.abc import Iterator

import msgspec

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES
from dynaferry.model.conditions import names_in
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper

_NULL = msgspec.Raw(b"null")


class _Change(msgspec.Struct):
    Keys: msgspec.Raw
    NewImage: msgspec.Raw = _NULL
    OldImage: msgspec.Raw = _NULL
    ApproximateCreationDateTime: float = 0


class _Record(msgspec.Struct):
    dynamodb: _Change


_decode = msgspec.json.Decoder(_Record).decode


class ChangeChooser:
    """Takes a change if its item matches the condition before it or after it."""

    def __init__(self, shape: Shape, until: float, keys: KeySchema, view_type: str) -> None:
        self._where, self._until = Shaper(shape, None).where, until
        self._unseen = set(names_in(self._where) if self._where else ()) - set(keys.names)
        self._has_tested = False
        if self._unseen and view_type != BOTH_IMAGES:
            raise DynaferryError(
                f"The stream is {view_type}, so --where cannot see {quoted(min(self._unseen))} in "
                "every change. Test only the key, or leave --where out."
            )

    def takes(self, record: bytes) -> bool:
        change = _decode(record).dynamodb
        if change.ApproximateCreationDateTime > self._until:
            return False
        if self._where is None:
            return True
        both = map(msgspec.json.decode, (change.OldImage, change.NewImage))
        images = list(filter(None, both)) or [msgspec.json.decode(change.Keys)]
        self._has_tested = True
        self._unseen.difference_update(*images if self._unseen else ())
        return any(map(self._where.matches, images))

    def notes(self) -> Iterator[str]:
        for name in sorted(self._unseen) if self._has_tested else ():
            yield f"--where names {quoted(name)}, which no changed item has. Check its spelling."
