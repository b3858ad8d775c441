"""How a job's items are written to a table, as the write options ask."""

from dataclasses import dataclass

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.dates import moment_of
from dynaferry.model.updates import UpdateExpression
from dynaferry.model.values import Item


@dataclass(frozen=True, kw_only=True)
class Mode:
    """The checked write options, which say how items are written to a table."""

    # One of `--mode`, or "edit" for changes that are worked out from the target's own items.
    name: str = "replace"
    newer_by: str | None = None
    # No `--type` asks for the order of text, so text is compared only as dates.
    newer_by_dates_only: bool = False
    update: UpdateExpression | None = None
    exactly_once: bool = False
    batch_size: int = 25

    @property
    def unconditional(self) -> bool:
        """Whether a write does not depend on the stored item, so that it can go in a batch."""
        return self.name in ("replace", "delete") and not self.newer_by and not self.update

    @property
    def repeatable(self) -> bool:
        """Whether writing the same records again gives the same items."""
        return not self.exactly_once and (self.update is None or self.update.idempotent)

    def check(self, item: Item) -> None:
        """Raise `BadRecordError` if the item lacks what the mode needs."""
        self.check_newer_by(item)
        if self.update:
            self.update.values(item)

    def check_newer_by(self, item: Item) -> None:
        """Raise `BadRecordError` if the item has no value that `--newer-by` can compare."""
        if self.newer_by and not item.get(self.newer_by, {}).keys() & {"S", "N", "B"}:
            raise BadRecordError(
                f"{quoted(self.newer_by)} must be text, a number or binary for --newer-by"
            )
        if self.newer_by and self.newer_by_dates_only:
            text = item[self.newer_by].get("S")
            if text is not None and not moment_of(text):
                raise BadRecordError(
                    f"{quoted(self.newer_by)}: {quoted(text)} is not an ISO 8601 date; for "
                    "--newer-by to compare anything else, give --type COLUMN:N, or :S for the "
                    "order of text"
                )
