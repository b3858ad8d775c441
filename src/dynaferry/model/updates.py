"""`--update-expression`: translating what users write into an expression that DynamoDB accepts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.model.casts import as_seconds
from dynaferry.model.expiry import as_expiry, check_seconds
from dynaferry.model.literals import end_of_brackets, literal
from dynaferry.model.values import Item, Value, in_attribute

# In an item to merge, the value of an attribute to remove. No item can hold it.
REMOVED: Value = {"NULL": False}

_CLAUSES = ("SET", "REMOVE", "ADD", "DELETE")
_FUNCTIONS = ("if_not_exists", "list_append")
_MAX_LENGTH = 4096
# This starts the token of a literal value. No argument can hold it, so no column's name does.
_CONSTANT = "\0"
# This starts the token of a column's value inside `epoch()`.
_EPOCH = "\1"
_SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60}

# Each token is one character in an action's outline: n a name, v a value, i a list index, f a
# function.
_PATH = r"n(?:\.n|i)*"
_CALL = re.compile(rf"f\((?:v|{_PATH}),(?:v|{_PATH})\)")
_OUTLINES = {
    "SET": re.compile(rf"{_PATH}=(?:v|{_PATH})(?:[+-](?:v|{_PATH}))?"),
    "REMOVE": re.compile(_PATH),
    "ADD": re.compile(rf"{_PATH}v"),
    "DELETE": re.compile(rf"{_PATH}v"),
}

# A token's kind, which is its character in the outline or "clause", and its text.
Token = tuple[str, str]


def without_removed(item: Item) -> Item:
    return {name: value for name, value in item.items() if value != REMOVED}


@dataclass(frozen=True, kw_only=True)
class UpdateExpression:
    """A user's update expression, checked, and spelled with placeholders."""

    text: str
    # The attribute that each `#` placeholder names, and the column that fills each `:` placeholder.
    names: dict[str, str]
    columns: dict[str, str]
    updated: frozenset[str]
    # Whether applying it twice gives what applying it once does.
    idempotent: bool
    # It only sets attributes, and from none that it changes.
    reads_only_others: bool = False
    # The placeholders whose values are times, to be turned into seconds since 1970.
    epochs: frozenset[str] = frozenset()
    # The placeholders whose values go into the TTL attribute.
    expiries: frozenset[str] = frozenset()
    # Each action with its clause.
    actions: tuple[tuple[str, list[Token]], ...] = ()
    # The values that are written in place, by placeholder, each with its token's text.
    constants: dict[str, tuple[str, Value]] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str, known: Iterable[str] = (), time_to_live: str | None = None) -> Self:
        """Check the text, and put placeholders in it.

        A name with punctuation is recognised if it is `known`, and can always be written `#{so}`.
        """
        if len(text) > _MAX_LENGTH:
            raise DynaferryError(
                f"--update-expression is longer than DynamoDB's {_MAX_LENGTH:,} bytes."
            )
        actions = _actions(text, _tokens(text, known))
        names: dict[str, str] = {}
        columns: dict[str, str] = {}

        def spelled(kind: str, content: str) -> str:
            if kind == "n":
                return names.setdefault(content, f"#n{len(names)}")
            if kind == "v":
                return " " + columns.setdefault(content, f":v{len(columns)}")
            return f" {content} " if kind in "=+-" else content

        clauses = []
        for clause in _CLAUSES:
            parts = [
                "".join(spelled(*token) for token in tokens) for c, tokens in actions if c == clause
            ]
            if parts:
                clauses.append(f"{clause} {', '.join(parts)}")
        updated = frozenset(tokens[0][1] for _, tokens in actions)
        return cls(
            text=" ".join(" ".join(clauses).split()),
            names={placeholder: name for name, placeholder in names.items()},
            columns={p: c.removeprefix(_EPOCH) for c, p in columns.items() if c[0] != _CONSTANT},
            epochs=frozenset(p for column, p in columns.items() if column[0] == _EPOCH),
            constants={p: (c, literal(c[1:])) for c, p in columns.items() if c[0] == _CONSTANT},
            actions=tuple(actions),
            updated=updated,
            reads_only_others=all(_reads_only_others(*action, updated) for action in actions),
            idempotent=all(_idempotent(clause, tokens) for clause, tokens in actions),
            expiries=frozenset(
                columns[content]
                for _, tokens in actions
                if tokens[0] == ("n", time_to_live)
                for kind, content in tokens
                if kind == "v"
            ),
        )

    def values(self, item: Item) -> Item:
        """Return each placeholder's value, or raise `BadRecordError` if the item lacks one."""
        for column in self.columns.values():
            if column not in item:
                raise BadRecordError(f"{quoted(column)} is empty, and --update-expression needs it")
        values = {placeholder: item[column] for placeholder, column in self.columns.items()}
        for placeholder in self.epochs:
            try:
                values[placeholder] = as_seconds(values[placeholder])
            except BadRecordError as error:
                raise in_attribute(self.columns[placeholder], error) from None
        values |= {placeholder: value for placeholder, (_, value) in self.constants.items()}
        for placeholder in self.expiries:
            column = self.columns.get(placeholder, "TTL")
            values[placeholder] = as_expiry(column, values[placeholder])
            check_seconds(column, values[placeholder], column)
        return values

    def values_by_token(self, item: Item) -> Item:
        texts = self.columns | {p: text for p, (text, _) in self.constants.items()}
        texts |= {placeholder: _EPOCH + texts[placeholder] for placeholder in self.epochs}
        return {texts[placeholder]: value for placeholder, value in self.values(item).items()}


def _tokens(text: str, known: Iterable[str]) -> list[Token]:
    longest_first = [
        re.escape(name) + r"(?!\w)" for name in sorted(known, key=len, reverse=True) if name
    ]
    name = "|".join([*longest_first, r"\w+"])
    constant = r"'(?:[^']|'')*+'|(?<![.\w])-?[0-9]+(?:\.[0-9]+)?(?![.\w])"
    named = rf"(?:\{{([^}}]+)\}}|({name}))"
    pattern = re.compile(
        rf"(?i:(epoch)\s*\(\s*[#:]?){named}\s*\)"
        rf"|(?i:({'|'.join(_SECONDS_IN)}))\s*\(\s*([0-9]{{1,9}})\s*\)"
        rf"|([#:]){named}|(\[[0-9]+\])|({constant})|(\w+)(\s*\()?|(\S)"
    )
    tokens: list[Token] = []
    at = 0
    while found := pattern.search(text, at):
        epoch, braced_time, bare_time, unit, count, *rest = found.groups("")
        sigil, braced, bare, index, value, word, call, mark = rest
        at = found.end()
        if _takes_value(tokens) and found[0][0] in "[{":
            at = end_of_brackets(text, found.start())
            tokens.append(("v", _CONSTANT + text[found.start() : at]))
        elif _takes_value(tokens) and found[0].lower() in ("true", "false", "null"):
            tokens.append(("v", _CONSTANT + word))
        elif epoch:
            tokens.append(("v", _EPOCH + (braced_time or bare_time)))
        elif unit:
            tokens.append(("v", f"{_CONSTANT}{int(count) * _SECONDS_IN[unit.lower()]}"))
        elif sigil:
            tokens.append(("n" if sigil == "#" else "v", braced or bare))
        elif index:
            tokens.append(("i", index))
        elif value:
            clauses = [content for kind, content in tokens if kind == "clause"]
            if (
                value[0] == "-"
                and clauses[-1:] == ["SET"]
                and tokens[-1][0] in ("n", "v", "i", ")")
            ):
                tokens.append(("-", "-"))
                value = value[1:]
            tokens.append(("v", _CONSTANT + value))
        elif word and call:
            tokens += [("f" if word.lower() in _FUNCTIONS else "?", word.lower()), ("(", "(")]
        elif word.upper() in _CLAUSES and (not tokens or tokens[-1][0] != "."):
            tokens.append(("clause", word.upper()))
        else:
            tokens.append(("n", word) if word else (mark, mark))
    return tokens


def _takes_value(tokens: list[Token]) -> bool:
    """Say whether a value can come next, which is after `=` or inside a function's brackets."""
    kinds = [kind for kind, _ in tokens]
    is_in_call = kinds.count("(") > kinds.count(")")
    return bool(kinds) and (kinds[-1] in ("=", "(") or (kinds[-1] == "," and is_in_call))


def _actions(text: str, tokens: list[Token]) -> list[tuple[str, list[Token]]]:
    actions: list[tuple[str, list[Token]]] = []
    depth = 0
    for kind, content in tokens:
        depth += (kind == "(") - (kind == ")")
        if kind == "clause":
            actions.append((content, []))
        elif not actions:
            break
        elif kind == "," and depth == 0:
            actions.append((actions[-1][0], []))
        else:
            actions[-1][1].append((kind, content))
    if not actions:
        raise DynaferryError(
            f"--update-expression {quoted(text)} must start with SET, REMOVE, ADD or DELETE."
        )
    for clause, action in actions:
        outline, calls = "".join(kind for kind, _ in action), 1
        while calls and clause == "SET":
            outline, calls = _CALL.subn("v", outline)
        if not _OUTLINES[clause].fullmatch(outline):
            written = " ".join(content.lstrip(_CONSTANT + _EPOCH) for _, content in action)
            raise DynaferryError(
                f"--update-expression cannot be read at {clause} "
                f"{quoted(written)}. Actions look like: "
                "SET #a = :a, #b = #b + :b  ADD #c :c  REMOVE #d  DELETE #e :e. Write a name with "
                "punctuation as #{a name} or :{a name}."
            )
    return actions


def _reads_only_others(clause: str, tokens: list[Token], updated: frozenset[str]) -> bool:
    if _idempotent(clause, tokens):
        return True
    if clause != "SET":
        return False
    equals = tokens.index(("=", "="))
    reads = {content for kind, content in tokens[equals:] if kind == "n"}
    return reads.isdisjoint(updated) and all(kind != "i" for kind, _ in tokens[:equals])


def _idempotent(clause: str, tokens: list[Token]) -> bool:
    if clause == "SET":
        equals = tokens.index(("=", "="))
        target, value = tokens[:equals], tokens[equals + 1 :]
        default = [("f", "if_not_exists"), ("(", "("), *target, (",", ",")]
        # Setting a list index past the end appends.
        indexed = any(kind == "i" for kind, _ in target)
        constant = [kind for kind, _ in value] == ["v"] or (
            value[:-2] == default and value[-2][0] == "v"
        )
        return constant and not indexed
    # Removing a list element moves the next one into its place.
    return clause == "DELETE" or (
        clause == "REMOVE" and all(b[0] != "i" for _, b in pairwise(tokens))
    )
