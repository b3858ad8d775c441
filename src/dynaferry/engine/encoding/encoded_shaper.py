"""The fast path for shaping encoded items. It decodes only the values that options look into."""

from typing import Any

import msgspec

from dynaferry.base.isolation import isolated
from dynaferry.model import transforms
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.codec.from_plain import item_of_record
from dynaferry.model.codec.to_plain import plain_item
from dynaferry.model.limits import MAX_NAME_BYTES, check_values
from dynaferry.model.shaper import Shaper
from dynaferry.model.values import MAX_DEPTH, item_from_plain

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


class EncodedShaper:
    """Gives what `Shaper.items` gives, but encoded. It fills no empty cell and converts no TTL."""

    def __init__(self, shaper: Shaper, tabular: bool, only_transforms: bool) -> None:
        self._shaper, self._tabular = shaper, tabular
        self._inspected = shaper.inspected.union(
            shaper.keys.types if shaper.keys and tabular else ()
        )
        self._lays_out = tabular or not only_transforms
        self._nests = any(path[1:] for path in (*shaper.sets, *shaper.renames.values()))

    def items(self, record: bytes) -> list[bytes]:
        item = self._before_transform(record) if self._lays_out else record
        if item is None:
            return []
        transform = self._shaper.transform
        if transform is None:
            return [item]
        return isolated(transforms.results, transform, plain_item(item), _encoded)

    def _before_transform(self, record: bytes) -> bytes | None:
        """Apply every option but the transform. Return `None` if the record is skipped."""
        cells: dict[str, Any] = raw_attributes(record)
        for name in self._inspected:
            if name in cells:
                cells[name] = _decode(cells[name])
        for name in self._shaper.guards.inspected_in(cells):
            if isinstance(cells[name], msgspec.Raw):
                cells[name] = _decode(cells[name])
        item = self._shaper.before_transform(cells, self._tabular)
        return None if item is None else _encode(item)

    def may_be_invalid(self, items: list[bytes]) -> bool:
        """Return whether shaping may have made invalid items of valid records.

        A new name may be too long, and a value that is moved into a map may be nested too deep.
        """
        if max(map(len, items), default=0) > MAX_NAME_BYTES:
            return True
        return self._nests and any(i.count(b'"M"') + i.count(b'"L"') >= MAX_DEPTH for i in items)


def _encoded(record: Any) -> bytes:
    if item := item_of_record(record):
        return item
    values = item_from_plain(record)
    check_values(values)
    return _encode(values)
