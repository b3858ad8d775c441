"""Turning a batch of records into the writes that a sink stores."""

from collections.abc import Iterator

from dynaferry.base.isolation import isolated
from dynaferry.engine.encoding.edit_encoder import edits_of
from dynaferry.engine.encoding.fast_paths import FastPaths
from dynaferry.engine.encoding.general_path import EncodedWrite, GeneralPath
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.encoding.ttl_units import TtlUnitCheck
from dynaferry.model.batches import Batch, ChangeEvent, RawItems
from dynaferry.model.edits import Editor
from dynaferry.model.shaper import Cells
from dynaferry.model.values import Item
from dynaferry.model.writes import WriteBatch


class Encoder:
    """Shapes, checks and encodes records, through a fast path wherever the plan allows one."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._general = GeneralPath(plan)
        self._fast = FastPaths(self._general)
        self.shaper = self._general.shaper
        self.editor = Editor(plan.shape, plan.keys, plan.edit) if plan.edit and plan.keys else None
        self._ttl_units = None
        if (name := self.shaper.time_to_live) and plan.rejects_text_ttl and not plan.keeps_own_ttl:
            self._ttl_units = TtlUnitCheck(name, self.shaper.type_name(name))

    def pieces(self, batch: Batch) -> Iterator[WriteBatch]:
        """Yield the writes of the whole batch: in one piece, unless a transform makes many."""
        while True:
            writes = self.encode(batch)
            yield writes
            if not writes.unfinished:
                return
            batch = batch.slice(writes.batch.count)

    def encode(self, batch: Batch) -> WriteBatch:
        """Return the writes of the batch, or only of its start if they are marked `unfinished`."""
        found, choosers = set[int](), (self.editor or self.shaper).choosers
        for chooser in choosers:
            chooser.entries_found = found
        # Going over to the transform's thread for each record would cost more than most transforms.
        writes = isolated(self._encode, batch) if self.shaper.transform else self._encode(batch)
        for chooser in choosers:
            chooser.entries_found = None
        writes.entries_found = found
        return writes

    def writes_of_item(self, item: Cells) -> list[EncodedWrite]:
        """Return the writes of one item, or raise `BadRecordError` if it cannot be stored."""
        return self._general.writes_of_item(item)

    def writes_of_stored(self, item: Item) -> list[EncodedWrite]:
        """Do the same for an item that was just read from a table."""
        return self._general.writes_of_stored(item)

    def writes_of_event(self, event: ChangeEvent) -> list[EncodedWrite]:
        """Return the puts and deletes that make the target follow one change of the source."""
        return self._general.writes_of_event(event)

    def _encode(self, batch: Batch) -> WriteBatch:
        plan = self.plan
        if isinstance(batch, RawItems) and self.editor and plan.keys:
            writes = edits_of(batch, self.editor, plan.keys, plan.journalled)
            writes.dropped = frozenset(self.editor.shaper.dropped)
            return writes
        self.shaper.dropped.clear()
        writes = self._fast.encode(batch) or self._general.encode(batch)
        if self._ttl_units:
            writes = self._ttl_units.with_rejects(writes)
        unreadable = writes.batch.unreadable
        writes.rejected.update((index, one.reason) for index, one in unreadable.items())
        writes.dropped = self.shaper.dropped_among(batch.columns or ()) | self.shaper.dropped
        if plan.digests:
            plan.digests.add_to(writes)
        return writes
