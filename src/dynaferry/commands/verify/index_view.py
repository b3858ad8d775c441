"""A table's items as one of its indexes shows them."""

from dynaferry.aws.tables import Table
from dynaferry.model.values import Item


class IndexView:
    """Derives an index's entries from items, as an index cannot be read consistently or by key."""

    def __init__(self, table: Table, name: str) -> None:
        (index,) = (
            index
            for kind in ("Global", "Local")
            for index in table.description.get(f"{kind}SecondaryIndexes", ())
            if index["IndexName"] == name
        )
        projection = index["Projection"]
        self._keys = {key["AttributeName"] for key in index["KeySchema"]}
        self._holds_all = projection["ProjectionType"] == "ALL"
        self._names = {*table.keys.names, *self._keys, *projection.get("NonKeyAttributes", ())}

    def entry(self, item: Item) -> Item | None:
        """Return the item's entry in the index, or `None` if it has none."""
        if not self._keys <= item.keys():
            return None
        if self._holds_all:
            return item
        return {name: value for name, value in item.items() if name in self._names}
