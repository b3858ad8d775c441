"""Reading the keys of encoded items without decoding the rest of them."""

from collections.abc import Callable
from typing import Any

import msgspec

from dynaferry.model.keys import SURELY_SHORT, Key, KeySchema
from dynaferry.model.numbers import canonical
from dynaferry.model.values import canonical_base64

_SPELLINGS = {"N": canonical, "B": canonical_base64}


def key_reader(keys: KeySchema | None) -> Callable[[list[bytes]], list[Key] | None]:
    """Make a function that returns the keys of encoded items.

    That function returns `None` if any item has a key or an index key that the table might refuse,
    or lacks its key. The general path then says why.
    """
    if keys is None:
        return lambda items: [()] * len(items)

    def value_type(kind: str) -> Any:
        return msgspec.defstruct("Value", [("text", str)], rename={"text": kind}, gc=False)

    types = keys.types
    fields = {name: f"a{number}" for number, name in enumerate(types)}
    optional = [(fields[n], value_type(types[n]), None) for n in types if n not in keys.names]
    required = [(fields[name], value_type(types[name])) for name in keys.names]
    try:
        struct = msgspec.defstruct(
            "Keys", [*required, *optional], rename={v: k for k, v in fields.items()}, gc=False
        )
    except ValueError:
        # msgspec takes no name that JSON must escape.
        return lambda items: None
    decode = msgspec.json.Decoder(struct).decode_lines

    def keys_of(items: list[bytes]) -> list[Key] | None:
        try:
            decoded = decode(b"\n".join(items))
        except msgspec.DecodeError:
            return None
        columns = []
        for name, field in fields.items():
            texts = [value.text for item in decoded if (value := getattr(item, field)) is not None]
            if texts and (not all(texts) or max(map(len, texts)) > SURELY_SHORT):
                return None
            spelling = _SPELLINGS.get(types[name])
            columns.append(list(map(spelling, texts)) if spelling else texts)
        return list(zip(*columns[: len(keys.names)], strict=True))

    return keys_of


def valid_key_reader(keys: KeySchema) -> Callable[[list[bytes]], list[Key]]:
    """Make a function that returns the keys of encoded items that a table has held."""
    primary = KeySchema(keys.primary)
    quickly = key_reader(primary)
    return lambda items: quickly(items) or [primary.key(msgspec.json.decode(i)) for i in items]
