"""The second, consistent look at a key before it is called a difference."""

from dataclasses import dataclass

import msgspec

from dynaferry.commands.verify.candidates import Candidate
from dynaferry.commands.verify.judge import Judge, Verdict
from dynaferry.commands.verify.pairs import Pair, PairReader
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.model.keys import Key


@dataclass(kw_only=True)
class CandidatePair(Pair):
    """What both sides hold for a candidate."""

    candidate: Candidate


@dataclass(kw_only=True)
class Recheck:
    """Reads mismatched keys again on both sides, and says whether they differ.

    For a side that cannot be read by key, it uses the item that the scan kept.
    """

    reader: PairReader
    # This is set if the source is a table. It gives the source keys for a key of the target.
    mapping: KeyMapping | None
    # With a filter, an item that the source has may still be rightly absent from the target.
    filtered: bool
    judge: Judge

    @property
    def source_is_live(self) -> bool:
        return self.reader.source is not None

    async def look(self, candidates: list[Candidate]) -> list[Verdict]:
        return list(map(self.verdict, await self.read(candidates)))

    async def read(self, candidates: list[Candidate]) -> list[CandidatePair]:
        pairs = list(map(self._pair, candidates))
        await self.reader.read(pairs, self._source_keys)
        return pairs

    def _pair(self, candidate: Candidate) -> CandidatePair:
        pair = CandidatePair(key=candidate.key, candidate=candidate)
        if candidate.actual:
            pair.target_item = msgspec.json.decode(candidate.actual)
        if candidate.kept and not self.source_is_live:
            pair.shaped = [msgspec.json.decode(candidate.kept)]
        return pair

    def _source_keys(self, pair: CandidatePair) -> list[Key]:
        assert self.mapping is not None
        # For a live source, the scan kept the item's key instead of the item.
        if pair.candidate.kept:
            return [tuple(msgspec.json.decode(pair.candidate.kept))]
        return [] if self.filtered else self.mapping.source_keys(pair.candidate.key)

    def verdict(self, pair: CandidatePair) -> Verdict:
        if pair.shaping_error is not None and not pair.holders:
            return "rejected"
        source = pair.holder if self.source_is_live else pair.expected
        return self.judge.verdict(pair.candidate.key, source, pair.expected, pair.target_item)
