"""Reading a key on both sides, consistently, for a comparison or a migration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.commands.verify.index_view import IndexView
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.targets.sides import TargetSide
from dynaferry.model.keys import Key
from dynaferry.model.values import Item
from dynaferry.model.writes import Operation

# One BatchGetItem request takes this many keys.
BLOCK_KEYS = 100
BLOCKS_AT_ONCE = 8


@dataclass(kw_only=True)
class Pair:
    """What the source and the target hold for one key of the target."""

    # This is `None` if the only question is whether the source's items can be shaped.
    key: Key | None
    target_item: Item | None = None
    # This is what the target's side gave for the key, from which `target_item` was made.
    held: Item | None = None
    # This has every source key that was read, with its item if there is one.
    source_items: dict[Key, Item | None] = field(default_factory=dict)
    # These are the source items that shape to this key, and the items that they shape to.
    holders: dict[Key, Item] = field(default_factory=dict)
    shaped: list[Item] = field(default_factory=list)
    # This says why one of the source items could not be shaped.
    shaping_error: str | None = None

    @property
    def holder(self) -> Item | None:
        """The source item from which `expected` was shaped."""
        return next(reversed(self.holders.values()), None)

    @property
    def expected(self) -> Item | None:
        """The item that the target should hold."""
        return self.shaped[-1] if self.shaped else None


P = TypeVar("P", bound=Pair)


@dataclass(kw_only=True)
class PairReader:
    """Fills in pairs. A side that cannot be read by key is `None`, and is left to the caller."""

    source: PacedReads | None
    target: TargetSide | None
    encoder: Encoder
    # This is set if the source's items are to be seen as one of its indexes shows them.
    index: IndexView | None = None

    async def read(self, pairs: Sequence[P], source_keys: Callable[[P], list[Key]]) -> None:
        """Read each pair's target item, and then the source items that could shape to its key.

        `source_keys` names those source items. It may use the pair's `target_item`.
        """
        # The target is read first so that a later change to it fails a repair's guard. In the
        # opposite order the guard would pass, and the repair would put the older item back.
        if self.target:
            found = await self.target.get([pair.key for pair in pairs if pair.key])
            for pair in pairs:
                pair.target_item = pair.held = found.get(pair.key) if pair.key else None
        if self.source:
            wanted = list(map(source_keys, pairs))
            found = await self.source.get(list(dict.fromkeys(k for keys in wanted for k in keys)))
            for pair, keys in zip(pairs, wanted, strict=True):
                pair.source_items = {key: found.get(key) for key in keys}
                self._shape(pair)
        for pair in pairs:
            if self.target and pair.held:
                pair.target_item = self.target.as_item(pair.held, pair.expected)

    def _shape(self, pair: Pair) -> None:
        for source_key, item in pair.source_items.items():
            if item is None:
                continue
            entry = self.index.entry(item) if self.index else item
            try:
                writes = self.encoder.writes_of_stored(entry) if entry else []
            except BadRecordError as error:
                pair.shaping_error = str(error)
                continue
            for write in writes:
                if write.key == pair.key and write.operation is Operation.PUT:
                    pair.holders[source_key] = item
                    pair.shaped.append(msgspec.json.decode(write.item))
