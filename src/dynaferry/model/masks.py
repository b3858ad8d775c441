"""`--mask`: a keyed hash in the place of a value, with the value's type."""

import hmac
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from dynaferry.base.errors import quoted
from dynaferry.base.options import MaskKey
from dynaferry.model import selectors
from dynaferry.model.limits import check_values
from dynaferry.model.numbers import canonical
from dynaferry.model.templates import parse_selector
from dynaferry.model.values import Item, Value, from_base64, to_base64

_HASH_BYTES = 16
# Numbers get 18 digits, the most that always fit a 64-bit integer.
_LOWEST = 10**17
# A shorter text may be part of another by chance, and so may a shorter number.
SHORTEST_DISTINCTIVE_TEXT = 6
_SHORTEST_DISTINCTIVE_NUMBER = 4
_ENTITY = re.compile("[A-Z_]+#")


class ShownValue(NamedTuple):
    """A masked value that a key still shows, with the key's text before it and after it."""

    key: str
    path: str
    before: str
    after: str

    def reason(self, shows: str = "still shows") -> str:
        template = f"{self.key}={_escaped(self.before)}{{{self.path}}}{_escaped(self.after)}"
        return (
            f"{quoted(self.key)} is a key that {shows} the masked {quoted(self.path)}; add "
            f"--mask {shlex.quote(self.key)}, or if all items have a key of this form, make it "
            f"from the mask with --set {shlex.quote(template)}"
        )


class Masker:
    """Masks the values at some paths. A value gets the same mask wherever it stands."""

    def __init__(self, paths: Sequence[str], key: MaskKey) -> None:
        self.paths = {path: parse_selector(path) for path in paths}
        # The paths are merged, so that a value that two paths lead to is hashed once.
        self._selector = reduce(selectors.union, self.paths.values())
        self._secret = key.secret.encode(errors="surrogateescape")

    def among(self, names: Iterable[str]) -> list[str]:
        """List the attributes or paths among `names` that are masked whole."""
        return [name for name in names if _covers(self._selector, parse_selector(name))]

    def masked(self, item: Item) -> Item:
        # A hash of a malformed value would pass for a good one.
        check_values({name: item[name] for name in self._selector if name in item})
        return selectors.replaced(item, self._selector, self._value)

    def shown_in_keys(self, record: Item, item: Item, keys: Iterable[str]) -> Iterator[ShownValue]:
        """Find the masked values of the `record` that these keys of its `item` still show."""
        shown = [(name, text) for name in keys if (text := _text_or_number(item.get(name, {})))]
        for path, selector in self.paths.items() if shown else ():
            own = _text_or_number(selectors.find(record, selector) or {})
            for secret in [own] if own else _distinctive_texts(record, selector):
                for name, text in shown:
                    # A key such as USER#7 starts with its entity, which a masked map may name too.
                    start = entity.end() if not own and (entity := _ENTITY.match(text)) else 0
                    if (at := _place_of(secret, text, start, path)) >= 0:
                        yield ShownValue(name, path, text[:at], text[at + len(secret) :])

    def _value(self, value: Value) -> Value:
        ((tag, content),) = value.items()
        match tag:
            case "S" | "N" | "B":
                return {tag: self._scalar(tag, content)}
            case "SS" | "NS" | "BS":
                return {tag: sorted({self._scalar(tag[0], member) for member in content})}
            case "M":
                return {tag: {name: self._value(inner) for name, inner in content.items()}}
            case "L":
                return {tag: list(map(self._value, content))}
            case "BOOL":
                # With two values, how often each comes would give any hash away.
                return {tag: False}
        return value

    def _scalar(self, tag: str, content: str) -> str:
        if tag == "S":
            return self._hash(b"S" + content.encode(errors="surrogatepass")).hex()
        if tag == "B":
            return to_base64(self._hash(b"B" + from_base64(content)))
        hashed = int.from_bytes(self._hash(b"N" + canonical(content).encode()))
        return str(_LOWEST + hashed % (9 * _LOWEST))

    def _hash(self, data: bytes) -> bytes:
        return hmac.digest(self._secret, data, "sha256")[:_HASH_BYTES]


def _covers(masked: selectors.Selector, path: selectors.Selector) -> bool:
    pairs = ((masked[name], path[name]) for name in masked.keys() & path.keys())
    return any(outer is None or (inner and _covers(outer, inner)) for outer, inner in pairs)


def texts_in(value: Value) -> Iterator[str]:
    """Yield every text and number in the value, at any depth."""
    match value:
        case {"S": str(text)} | {"N": str(text)}:
            yield text
        case {"SS": list(members)} | {"NS": list(members)}:
            yield from map(str, members)
        case {"M": dict(inner)}:
            yield from texts_in({"L": list(inner.values())})
        case {"L": list(elements)}:
            for element in elements:
                yield from texts_in(element)


def _text_or_number(value: Value) -> str:
    return str(value.get("S") or value.get("N") or "")


def _distinctive_texts(record: Item, selector: selectors.Selector) -> list[str]:
    """Return the values inside a masked map, list or set that would not be in a key by chance."""
    inside = texts_in({"M": selectors.only(record, [selector])})
    return [text for text in inside if len(text) >= SHORTEST_DISTINCTIVE_TEXT]


def _place_of(secret: str, key: str, start: int, path: str) -> int:
    """Return where the key has the secret, or -1. A short secret must stand between separators."""
    if secret.lower() not in key.lower():
        return -1
    text, is_long = re.escape(secret), len(secret) >= SHORTEST_DISTINCTIVE_TEXT
    if not secret.isdigit():
        pattern = f"(?i)({text})" if is_long else rf"(?<![^\W_])({text})(?![^\W_])"
    elif is_long:
        # Six digits may be part of a timestamp, but hardly ten of them.
        pattern = f"({text})" if len(secret) >= 10 else f"(?<![0-9])0*({text})(?![0-9])"
    elif len(secret) >= _SHORTEST_DISTINCTIVE_NUMBER or path.casefold().endswith("id"):
        # It may be padded with zeros, but is not part of a date, a time or a decimal.
        pattern = rf"(?<![^\W_])(?<![0-9][-:./])0*({text})(?![^\W_]|[-:./][0-9])"
    else:
        return -1
    found = re.compile(pattern).search(key, start)
    return found.start(1) if found else -1


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
