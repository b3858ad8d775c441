"""Walking through a JSON document of any size, one inner value at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, Protocol

from dynaferry.base.errors import DynaferryError

_SPACE = re.compile(r"[ \t\r\n]*")
# This only finds where a value ends, so it leaves numbers as text. The value is decoded elsewhere.
_SKIPPER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


class _Readable(Protocol):
    def read(self, size: int, /) -> str: ...


class Cursor:
    """A place in a JSON text, which is read only as far as needed."""

    def __init__(self, name: str, head: str, rest: _Readable) -> None:
        self._name, self._buffer, self._rest = name, head, rest
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """Return the next character that is not white space, or `""` at the end."""
        while True:
            self._advance(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._fill():
                return self._buffer[self._at : self._at + 1]

    def text(self) -> str:
        """Consume the next value, and return it as it is written."""
        self.peek()
        while True:
            try:
                end = _SKIPPER.raw_decode(self._buffer, self._at)[1]
            except RecursionError:
                raise self.error("it is nested far deeper than DynamoDB's 32 levels") from None
            except json.JSONDecodeError as error:
                cut_short = error.pos > len(self._buffer) - 16 or error.msg.startswith(
                    "Unterminated"
                )
                if cut_short and self._fill():
                    continue
                self._advance(error.pos)
                ended = cut_short and (error.msg.startswith("Unterminated") or not self.peek())
                raise self.error("it ends early" if ended else error.msg.lower()) from None
            # A number at the end of the buffer may go on.
            if end < len(self._buffer) - 2 or not self._fill():
                value = self._buffer[self._at : end]
                self._advance(end)
                return value

    def value(self) -> Any:
        return json.loads(self.text(), strict=False)

    def elements(self) -> Iterator[None]:
        """Stop before each element of an array, which the caller must consume."""
        return self._sequence("[", "]")

    def members(self) -> Iterator[str]:
        """Yield each name of an object. The caller must consume its value."""
        for _ in self._sequence("{", "}"):
            if self.peek() != '"':
                raise self.error("a name in double quotes is expected")
            name = self.value()
            self._expect(":")
            yield name

    def error(self, what: str) -> DynaferryError:
        return DynaferryError(
            f"{self._name}, line {self.line}, is not valid JSON: {what}. Fix the file."
        )

    def _sequence(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        while self.peek() != closing:
            yield None
            if self.peek() != closing:
                self._expect(",")
        self._expect(closing)

    def _expect(self, mark: str) -> None:
        if (found := self.peek()) != mark:
            raise self.error(f"{mark!r} is expected, not {found!r}" if found else "it ends early")
        self._at += 1

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        # Growing by half each time keeps the work on one long value linear.
        more = self._rest.read(max(1 << 16, (len(self._buffer) - self._at) // 2))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
