"""The second, consistent look at a key before it is called a difference."""

from dataclasses import dataclass

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.commands.verify.candidates import Candidate
from dynaferry.commands.verify.index_view import IndexView
from dynaferry.commands.verify.judge import Judge, Verdict
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.model.keys import Key
from dynaferry.model.values import Item
from dynaferry.model.writes import Operation

LOOKS_AT_ONCE = 8


@dataclass(kw_only=True)
class Recheck:
    """Reads doubtful keys again on both sides, and says whether they differ."""

    encoder: Encoder
    # Set if the target is a table. The items of any other were kept.
    target: PacedReads | None
    # Set if the source is a table whose items can be read again by key.
    source: PacedReads | None
    index: IndexView | None
    # With a filter, an item that the source has may still be rightly absent from the target.
    filtered: bool
    judge: Judge

    async def look(self, candidates: list[Candidate]) -> list[Verdict]:
        # The target first: a change that reaches it after that fails the repair's guard, where the
        # opposite order would pass the guard and put the older item back.
        actual = await self._from_target(candidates)
        verdicts: list[Verdict] = []
        for candidate, item in zip(candidates, await self._from_source(candidates), strict=True):
            key = candidate.key
            try:
                expected = self._shaped(item, key) if item and self.source else item
            except BadRecordError:
                verdicts.append("rejected")
            else:
                verdicts.append(self.judge.verdict(key, item, expected, actual.get(key)))
        return verdicts

    async def _from_target(self, candidates: list[Candidate]) -> dict[Key, Item]:
        if self.target:
            return await self.target.get([candidate.key for candidate in candidates])
        return {one.key: msgspec.json.decode(one.actual) for one in candidates if one.actual}

    async def _from_source(self, candidates: list[Candidate]) -> list[Item | None]:
        """A live source's items as they are now, or any other's as they were shaped."""
        kept = [
            msgspec.json.decode(candidate.kept) if candidate.kept else None
            for candidate in candidates
        ]
        if self.source is None:
            return kept
        shape = self.encoder.plan.shape
        mapping = KeyMapping.of(shape, self.source.table.keys, self.judge.keys)
        choices: list[list[Key]] = []
        for candidate, key in zip(candidates, kept, strict=True):
            if key is not None or self.filtered:
                choices.append([tuple(key)] if key else [])
            else:
                choices.append(mapping.source_keys(candidate.key))
        items = await self.source.get([key for keys in choices for key in keys])
        return [next((items[key] for key in keys if key in items), None) for keys in choices]

    def _shaped(self, item: Item, key: Key) -> Item | None:
        entry = self.index.entry(item) if self.index else item
        writes = self.encoder.writes_of_item(entry) if entry else []
        encoded = {one.key: one.item for one in writes if one.operation is Operation.PUT}.get(key)
        return msgspec.json.decode(encoded) if encoded else None
