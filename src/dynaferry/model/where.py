"""Reading `--where`: a condition in PartiQL's form, with its values written in place."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.model.conditions import (
    Condition,
    Constant,
    Logic,
    Operand,
    Path,
    Size,
    Test,
    ValueList,
)
from dynaferry.model.numbers import canonical
from dynaferry.model.values import TAGS, Value

MAX_LENGTH = 65_536
_MAX_DEPTH = 50

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<text>'(?:[^']|'')*+')
      | (?P<quoted>"(?:[^"]|"")*+")
      | (?P<number>-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?(?!\w))
      | (?P<word>\w+)
      | (?P<file>@(?:'(?:[^']|'')*+'|"(?:[^"]|"")*+"|[^\s()'"]+))
      | (?P<mark><>|!=|<=|>=|\S)
      | (?P<end>\Z)
    )""",
    re.VERBOSE,
)
_WORDS: dict[str, Value] = {
    "true": {"BOOL": True},
    "false": {"BOOL": False},
    "null": {"NULL": True},
}
_KEYWORDS = ("and", "or", "not", "is", "in", "between", "missing")
_FUNCTIONS = ("begins_with", "contains", "attribute_type", "sample")
_COMPARISONS = ("=", "<>", "!=", "<", "<=", ">", ">=")


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


# This gives the entries of an `IN @FILE`, by its file and the attributes that it tests.
Lists = Callable[[str, tuple[Operand, ...]], ValueList]


def parse_where(text: str, lists: Lists | None = None) -> Condition:
    """Parse the condition. One with an `IN @FILE` can be evaluated only if it gets `lists`."""
    if len(text) > MAX_LENGTH:
        raise DynaferryError(
            f"--where is over {MAX_LENGTH:,} characters, which is the limit. Put a long list of "
            "values in a file, and write IN @FILE."
        )
    return _Parser(text, lists).parse()


def without_file_names(text: str) -> str:
    """Return the condition with a bare `@` in the place of each file."""
    return _TOKEN.sub(lambda found: " @" if found["file"] else found[0], text)


def written_name(name: str) -> str:
    """Write a top-level attribute's name as a condition takes it."""
    is_bare = re.fullmatch(r"[A-Za-z_]\w*", name) and name.lower() not in (*_KEYWORDS, *_WORDS)
    return name if is_bare else '"' + name.replace('"', '""') + '"'


def written_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class _Parser:
    def __init__(self, text: str, lists: Lists | None) -> None:
        self._text, self._lists = text, lists
        self._tokens = [
            _Token(kind, found[kind], found.start(kind))
            for found in _TOKEN.finditer(text)
            if (kind := found.lastgroup)
        ]
        self._at = 0

    def parse(self) -> Condition:
        condition = self._or_chain(0)
        if self._next.kind != "end":
            raise self._error("AND, OR or the end is expected")
        return condition

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _take(self, *choices: str) -> str | None:
        """Consume the next word or mark if it is one of `choices`, and return it in lower case."""
        token = self._next
        if token.kind in ("word", "mark") and token.text.lower() in choices:
            self._at += 1
            return token.text.lower()
        return None

    def _expect(self, *choices: str) -> str:
        taken = self._take(*choices)
        if taken is None:
            raise self._error(f"{' or '.join(choices).upper().replace(' OR ', ' or ')} is expected")
        return taken

    def _take_call(self, *functions: str) -> str | None:
        """Consume a function's name and its bracket. Without a bracket, it names an attribute."""
        if self._next.kind == "end" or self._tokens[self._at + 1].text != "(":
            return None
        name = self._take(*functions)
        if name:
            self._expect("(")
        return name

    def _or_chain(self, depth: int) -> Condition:
        parts = [self._and_chain(depth)]
        while self._take("or"):
            parts.append(self._and_chain(depth))
        return parts[0] if len(parts) == 1 else Logic("or", tuple(parts))

    def _and_chain(self, depth: int) -> Condition:
        parts = [self._term(depth)]
        while self._take("and"):
            parts.append(self._term(depth))
        return parts[0] if len(parts) == 1 else Logic("and", tuple(parts))

    def _term(self, depth: int) -> Condition:
        if depth > _MAX_DEPTH:
            raise self._error(f"it is nested deeper than {_MAX_DEPTH} levels")
        if self._take("not"):
            return Logic("not", (self._term(depth + 1),))
        if self._is_at_names():
            return self._names_in_file()
        if self._take("("):
            inner = self._or_chain(depth + 1)
            self._expect(")")
            return inner
        if function := self._take_call(*_FUNCTIONS):
            return self._call(function)
        start = self._next
        condition = self._predicate(self._operand())
        # Quoted as text by mistake, a name would make the test the same for every item.
        if not any(test.paths() for test in condition.tests()):
            raise self._error('this names no attribute; write a name bare or in "quotes"', start)
        return condition

    def _is_at_names(self) -> bool:
        """Say whether a bracket opens a row of names, as in `(pk, sk)`, and not a condition."""
        for at in range(self._at + 1, len(self._tokens)) if self._next.text == "(" else ():
            if (text := self._tokens[at].text.lower()) in ("(", ")", ",", *_KEYWORDS):
                return text == ","
        return False

    def _names_in_file(self) -> Condition:
        self._expect("(")
        paths = [self._path()]
        while self._expect(",", ")") == ",":
            paths.append(self._path())
        negated = self._take("not")
        self._expect("in")
        return _negated(self._in_file(tuple(paths)), negated)

    def _in_file(self, operands: tuple[Operand, ...]) -> Test:
        if self._next.kind != "file":
            raise self._error("@FILE is expected")
        if not all(isinstance(operand, Path) for operand in operands):
            raise self._error("only attributes can be looked up in a file")
        file = self._next.text[1:]
        file = _unquoted(file) if file[0] in "'\"" else file
        self._at += 1
        return Test("in file", operands, file, self._lists(file, operands) if self._lists else None)

    def _call(self, function: str) -> Test:
        path = self._path()
        self._expect(",")
        start, argument = self._next, self._operand()
        value = argument.value if isinstance(argument, Constant) else None
        if function == "attribute_type" and (value or {}).get("S") not in TAGS:
            raise self._error("a type such as 'S', 'N' or 'M' is expected", start)
        if function == "begins_with" and value and "S" not in value:
            raise self._error("a 'text' is expected", start)
        if function == "sample" and not 0 < Decimal((value or {}).get("N", 0)) <= 100:
            raise self._error("a percentage above 0 and up to 100 is expected", start)
        self._expect(")")
        return Test(function, (path, argument))

    def _predicate(self, first: Operand) -> Condition:
        if self._take("is"):
            negated, what = self._take("not"), self._expect("missing", "null")
            if what == "null":
                return Test("is not null" if negated else "is null", (first,))
            return _negated(Test("is missing", (first,)), negated)
        if comparison := self._take(*_COMPARISONS):
            start, second = self._next, self._operand()
            if comparison not in ("=", "<>", "!="):
                self._check_ordered(second, start)
            elif second == Constant({"NULL": True}):
                raise self._error("write IS NULL, IS NOT NULL or IS MISSING instead", start)
            return Test(comparison.replace("!=", "<>"), (first, second))
        negated = self._take("not")
        if self._take("between"):
            return _negated(self._between(first), negated)
        if self._take("in"):
            if self._next.kind == "file":
                return _negated(self._in_file((first,)), negated)
            closing = ")" if self._expect("(", "[") == "(" else "]"
            members = [self._operand()]
            while self._expect(",", closing) == ",":
                members.append(self._operand())
            return _negated(Test("in", (first, *members)), negated)
        if self._next.text == "(":
            raise self._error(f"the functions are {', '.join(_FUNCTIONS)} and size")
        raise self._error(
            'a comparison, BETWEEN, IN or IS is expected; a name with punctuation goes in "quotes"'
        )

    def _between(self, first: Operand) -> Test:
        start, low = self._next, self._operand()
        self._expect("and")
        high = self._operand()
        constant = isinstance(low, Constant) and isinstance(high, Constant)
        if constant and not Test("<=", (low, high)).matches({}):
            raise self._error("two texts or two numbers are expected, the lower first", start)
        return Test("between", (first, low, high))

    def _check_ordered(self, operand: Operand, start: _Token) -> None:
        if isinstance(operand, Constant) and not operand.value.keys() & {"S", "N"}:
            raise self._error("only texts and numbers have an order", start)

    def _operand(self) -> Operand:
        token = self._next
        if token.kind == "text":
            self._at += 1
            return Constant({"S": _unquoted(token.text)})
        if token.kind == "number":
            try:
                number = canonical(token.text)
            except BadRecordError as error:
                raise self._error(str(error)) from None
            self._at += 1
            return Constant({"N": number})
        if word := self._take(*_WORDS):
            return Constant(_WORDS[word])
        if self._take_call("size"):
            size = Size(self._path())
            self._expect(")")
            return size
        return self._path()

    def _path(self) -> Path:
        start = self._next
        if start.kind == "word" and start.text.lower() in _KEYWORDS:
            raise self._error('a name or a value is expected; this word as a name goes in "quotes"')
        name = self._name()
        steps: list[str | int] = []
        while mark := self._take(".", "["):
            steps.append(self._name() if mark == "." else self._index())
        return Path(name, tuple(steps), quoted=start.kind == "quoted")

    def _name(self) -> str:
        token = self._next
        if token.text in ("'", '"'):
            raise self._error("this quote never closes")
        if token.text in (":", "#"):
            raise self._error("write the name or the value itself, and no placeholder")
        if token.kind not in ("word", "quoted"):
            raise self._error("a name, a 'text' or a number is expected")
        self._at += 1
        return token.text if token.kind == "word" else _unquoted(token.text)

    def _index(self) -> str | int:
        token = self._next
        if token.kind != "text" and not re.fullmatch("[0-9]{1,9}", token.text):
            raise self._error("an index or a 'name' is expected")
        self._at += 1
        self._expect("]")
        return _unquoted(token.text) if token.kind == "text" else int(token.text)

    def _error(self, what: str, token: _Token | None = None) -> DynaferryError:
        at = (token or self._next).at
        before, after = self._text[max(0, at - 40) : at], self._text[at : at + 40]
        return DynaferryError(
            f"--where cannot be read at character {at + 1}: {what}. The spot is marked here: "
            f"{before}▶{after}"
        )


def _negated(test: Test, negated: str | None) -> Condition:
    return Logic("not", (test,)) if negated else test


def _unquoted(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0])
