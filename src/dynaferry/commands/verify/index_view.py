"""A table's items as one of its indexes shows them."""

from dynaferry.aws.tables import Table
from dynaferry.model.values import Item


class IndexView:
    """An index cannot be read by key, or consistently, so its entries are made from the table's."""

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
        """`None` if the item is not in the index."""
        if not self._keys <= item.keys():
            return None
        if self._holds_all:
            return item
        return {name: value for name, value in item.items() if name in self._names}
