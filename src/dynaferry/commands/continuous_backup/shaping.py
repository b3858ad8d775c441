"""Shaping both images of each change, so that the log follows the items that a base holds."""

from dataclasses import replace
from typing import Any

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.base.isolation import isolated
from dynaferry.base.options import Shape
from dynaferry.commands.continuous_backup.planning import BackupPlan
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.model.batches import NO_ITEM, ChangeEvent
from dynaferry.model.shaper import Shaper


def unshapeable(table: Table, item: Any, reason: object) -> DynaferryError:
    """Return the error for an item that the options reject. A backup without it would be wrong."""
    return DynaferryError(
        f"The backup of {table} cannot take the item {table.keys.show(table.keys.key(item))}: "
        f"{reason}. Fix the item or the options, and then run the command once with --restart, "
        "which leaves a gap and scans the table again.",
        code="too_many_rejects",
    )


class ChangeShaper:
    """Gives the changes of the shaped items. A change that shaping hides is left out."""

    def __init__(self, plan: BackupPlan) -> None:
        shape = plan.encoding.shape
        self._plan, self._encoder = plan, Encoder(plan.encoding)
        self._keys = Shaper(
            Shape(mask=shape.mask, mask_key=shape.mask_key, rename=shape.rename), None
        )
        # The transform has left an item out, so the backup is partial.
        self.has_skipped = False

    def __call__(self, events: list[ChangeEvent]) -> list[ChangeEvent]:
        if self._plan.options is None:
            return events
        return isolated(self._all, events) if self._encoder.shaper.transform else self._all(events)

    def _all(self, events: list[ChangeEvent]) -> list[ChangeEvent]:
        return list(filter(None, map(self._one, events)))

    def _one(self, event: ChangeEvent) -> ChangeEvent | None:
        keys = msgspec.json.decode(event.keys or NO_ITEM)
        try:
            new = self._shaped(event.new)
        except BadRecordError as error:
            raise unshapeable(self._plan.table, keys, error) from None
        self.has_skipped |= bool(event.new and not new and not self._plan.scope.partial)
        try:
            old = self._shaped(event.old)
            if old == new:
                return None
        except BadRecordError:
            # This change may be the one that fixes the item.
            old = None
        (key,) = self._keys.items(keys)
        return replace(event, keys=msgspec.json.encode(key), new=new, old=old)

    def _shaped(self, image: bytes | None) -> bytes | None:
        if image is None or image == NO_ITEM:
            return None
        writes = self._encoder.writes_of_item(msgspec.json.decode(image))
        return writes[0].item if writes else None
