"""Counting the items that each secondary index holds."""

from dynaferry.aws.tables import Description
from dynaferry.commands.inspect.findings import IndexCoverage
from dynaferry.model.keys import KeySchema
from dynaferry.model.values import Item


class Index:
    """One index of a table, and how many items have its keys."""

    def __init__(self, table: Description, index: Description, local: bool) -> None:
        self.description = index
        self.local = local
        self.keys = KeySchema.of(
            {"AttributeDefinitions": table["AttributeDefinitions"], "KeySchema": index["KeySchema"]}
        )
        self._items = self._invalid = 0

    def add(self, covered: int, invalid: int) -> None:
        self._items += covered
        self._invalid += invalid

    def coverage(self) -> IndexCoverage:
        return IndexCoverage(
            name=self.description["IndexName"],
            local=self.local,
            keys=self.keys.names,
            items=self._items,
            invalid=self._invalid,
        )


def count_covered(items: list[Item], keys: KeySchema) -> tuple[int, int]:
    """Count the items that have these keys, and those that have an invalid value for one."""
    covered = items
    invalid: set[int] = set()
    for name, kind, _ in keys.primary:
        covered = [item for item in covered if name in item and item[name].get(kind)]
        invalid.update(id(item) for item in items if name in item and not item[name].get(kind))
    return len(covered), len(invalid)


def indexes_of(table: Description) -> list[Index]:
    return [
        Index(table, index, local=kind == "Local")
        for kind in ("Global", "Local")
        for index in table.get(f"{kind}SecondaryIndexes") or ()
    ]
