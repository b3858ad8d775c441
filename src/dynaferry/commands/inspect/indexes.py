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

    def add(self, items: list[Item]) -> None:
        covered = items
        invalid: set[int] = set()
        for name, kind, _ in self.keys.primary:
            covered = [item for item in covered if name in item and item[name].get(kind)]
            invalid.update(id(item) for item in items if name in item and not item[name].get(kind))
        self._items += len(covered)
        self._invalid += len(invalid)

    def coverage(self) -> IndexCoverage:
        return IndexCoverage(
            name=self.description["IndexName"],
            local=self.local,
            keys=self.keys.names,
            items=self._items,
            invalid=self._invalid,
        )


def indexes_of(table: Description) -> list[Index]:
    return [
        Index(table, index, local=kind == "Local")
        for kind in ("Global", "Local")
        for index in table.get(f"{kind}SecondaryIndexes") or ()
    ]
