"""Choosing the records of a stream by their time and by `--where`."""

from collections.abc import Iterator

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.commands.changes.records import decode_record
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES
from dynaferry.model.conditions import names_in
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper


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
        change = decode_record(record)
        if change.time > self._until:
            return False
        if self._where is None:
            return True
        images = list(filter(None, (change.old, change.new))) or [change.key]
        self._has_tested = True
        self._unseen.difference_update(*images if self._unseen else ())
        return any(map(self._where.matches, images))

    def notes(self) -> Iterator[str]:
        for name in sorted(self._unseen) if self._has_tested else ():
            yield f"--where names {quoted(name)}, which no changed item has. Check its spelling."
