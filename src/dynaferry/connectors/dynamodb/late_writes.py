"""Correcting the items at which an unacknowledged write may have landed after a newer one."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

import msgspec

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.connectors.dynamodb.attempts import LAST_LANDING_SECONDS, Delivery, Write
from dynaferry.model.batches import Items
from dynaferry.model.keys import Key
from dynaferry.model.values import Item, normalised_item
from dynaferry.model.writes import Operation, WriteBatch
from dynaferry.state.unacknowledged_writes import Sent, UnacknowledgedWrites

_KEYS_AT_ONCE = 25
_MOST_ROUNDS = 5

_content_of = attrgetter("key", "operation", "item")


@dataclass(kw_only=True)
class Corrector:
    """Records unacknowledged writes, and undoes any harm that they did by landing late.

    Its own writes never become part of a key's history.
    """

    table: Table
    unacknowledged: UnacknowledgedWrites
    # If this is set, a write makes earlier ones to its key irrelevant.
    overwrites: bool
    # If this is set, a write with no condition sets its own attributes and leaves the others.
    merges: bool
    # If this is set, a write's condition keeps a second copy of it from being applied.
    conditional: bool
    # This queues corrections in the sink.
    send: Callable[[WriteBatch], Delivery]
    # This tells whether a write to the key is under way.
    is_busy: Callable[[Key], bool]
    # If a key's correction goes unacknowledged, this row of its history is marked as such.
    _rows: dict[Key, int] = field(default_factory=dict)
    _own_delivery: Delivery | None = None

    def last_unacknowledged_at(self) -> float | None:
        """Return when the last write that could still do harm went unacknowledged."""
        histories = map(self.unacknowledged.history, self.unacknowledged.keys)
        harmful = filter(self._corrections, histories)
        return max(
            (write.unacknowledged_at or 0 for sent in harmful for write in sent), default=None
        )

    def is_settled(self) -> bool:
        return not any(
            self._corrections(self.unacknowledged.history(key)) for key in self.unacknowledged.keys
        )

    def note_unacknowledged(self, writes: list[Write]) -> None:
        ordinary = [write for write in writes if write.delivery is not self._own_delivery]
        self.unacknowledged.add(map(_content_of, ordinary), unacknowledged=True)
        for write in writes:
            if write.delivery is self._own_delivery:
                self.unacknowledged.renew(self._rows[write.key])

    def note_finished(self, writes: list[Write], refused: set[Key]) -> None:
        """Add finished writes to the history of each key that has an unacknowledged one."""
        followers = []
        for write in writes:
            if write.key not in self.unacknowledged.keys or write.delivery is self._own_delivery:
                continue
            if write.key in refused:
                self.unacknowledged.withdraw(*_content_of(write))
            else:
                followers.append(_content_of(write))
        self.unacknowledged.add(followers, unacknowledged=False)

    async def correct(self, moment: float) -> None:
        """Correct for the writes that went unacknowledged up to this moment, which have landed."""
        keys = self.unacknowledged.keys_unacknowledged_by(moment)
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            await self._correct(keys[start : start + _KEYS_AT_ONCE], moment)

    async def _correct(self, keys: list[Key], moment: float) -> None:
        histories = {key: self.unacknowledged.history(key) for key in keys}
        harmed = {key: sent for key, sent in histories.items() if self._corrections(sent)}
        if self.overwrites and harmed:
            harmed = {key: harmed[key] for key in await _replaced_keys(self.table, harmed)}
        # A correction must not follow a newer write, so these keys are checked again next time.
        written_since = {
            key
            for key, sent in harmed.items()
            if self.is_busy(key) or self.unacknowledged.history(key) != sent
        }
        again = [
            (key, write)
            for key, sent in harmed.items()
            if key not in written_since
            for write in self._corrections(sent)
        ]
        if again:
            self._rows = {key: write.row for key, write in reversed(again)}
            self._own_delivery = self.send(_batch_of(again))
            outcome = await self._own_delivery.done
            for index, reason in outcome.refused.items():
                raise DynaferryError(
                    "A late write may have replaced the item "
                    f"{self.table.keys.show(again[index][0])} in {self.table}, and "
                    f"correcting it failed: {reason}."
                )
        self.unacknowledged.settle([key for key in keys if key not in written_since], moment)

    def _corrections(self, sent: list[Sent]) -> list[Sent]:
        """Return the writes that make the item right, whichever unacknowledged one landed last."""
        if len({(write.operation, write.item) for write in sent}) <= 1:
            return []
        if self.overwrites:
            return sent[-1:]
        deletes = [at for at, write in enumerate(sent) if write.operation is Operation.DELETE]
        if deletes:
            return sent[deletes[-1] :]
        if self.conditional:
            return []
        return _with_final_values(sent) if self.merges else sent


async def correct_late_writes(corrector: Corrector) -> None:
    """Correct every late write at the end of a job.

    A correction can go unacknowledged too, so this may take several rounds.
    """
    rounds = 0
    while (moment := corrector.last_unacknowledged_at()) is not None:
        if rounds == _MOST_ROUNDS:
            raise StoppedError(
                f"Writes to {corrector.table} keep going unanswered, so one that landed late may "
                "have left an older value. Check the connection to it."
            )
        await asyncio.sleep(min(LAST_LANDING_SECONDS, moment + LAST_LANDING_SECONDS - time.time()))
        await corrector.correct(moment)
        rounds += 1


async def keep_correcting(corrector: Corrector) -> None:
    """Correct late writes as a continuous job runs, so that their records do not pile up."""
    while True:
        await asyncio.sleep(1)
        if corrector.unacknowledged.keys:
            await corrector.correct(time.time() - LAST_LANDING_SECONDS)


def _with_final_values(sent: list[Sent]) -> list[Sent]:
    """Return a correction for each unacknowledged update whose values were later changed.

    Each sets that update's attributes to their final values. The corrections agree with each other,
    so neither their order nor a late copy of one matters. A single update of all the attributes
    could outgrow the limit on an expression.
    """
    items: list[Item] = [msgspec.json.decode(write.item) for write in sent]
    final = {name: value for item in items for name, value in item.items()}
    corrected = []
    for write, item in zip(sent, items, strict=True):
        right = {name: final[name] for name in item}
        if write.unacknowledged_at and normalised_item(right) != normalised_item(item):
            corrected.append(msgspec.json.encode(right))
    return [sent[-1]._replace(item=item) for item in dict.fromkeys(corrected)]


async def _replaced_keys(table: Table, sent: dict[Key, list[Sent]]) -> list[Key]:
    """Return the keys whose item is the result of an unacknowledged write, and not of the last one.

    Any other unexpected item was written by someone else, and is left alone.
    """
    try:
        stored = await table.get(list(sent))
    except AwsError as error:
        if not error.denied:
            raise
        return list(sent)
    lost = []
    for key, writes in sent.items():
        found = normalised_item(stored[key]) if key in stored else None
        late = [_result_of(write) for write in writes if write.unacknowledged_at]
        if found != _result_of(writes[-1]) and found in late:
            lost.append(key)
    return lost


def _result_of(write: Sent) -> Item | None:
    if write.operation is Operation.DELETE:
        return None
    return normalised_item(msgspec.json.decode(write.item))


def _batch_of(writes: list[tuple[Key, Sent]]) -> WriteBatch:
    return WriteBatch(
        batch=Items(records=[]),
        operations=[write.operation for _, write in writes],
        keys=[key for key, _ in writes],
        items=[write.item for _, write in writes],
        owners=range(len(writes)),
    )
