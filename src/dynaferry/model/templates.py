"""The two small languages of `--set` and `--rename`: attribute paths and text templates."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.model.casts import text_of
from dynaferry.model.selectors import Selector, find, selector_of
from dynaferry.model.values import MAX_DEPTH, Item

AttributePath = tuple[str, ...]

_TEMPLATE_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[^{}]+|[{}]")


def split_escaped(text: str, separator: str) -> list[str]:
    """Split on the separator. A backslash escapes a separator or another backslash."""
    parts: list[list[str]] = [[]]
    for token in re.findall(rf"\\[\\{separator}]|.", text, re.DOTALL):
        if token == separator:
            parts.append([])
        else:
            parts[-1].append(token[-1])
    return ["".join(part) for part in parts]


def parse_path(text: str) -> AttributePath:
    path = tuple(split_escaped(text, "."))
    if not all(path) or len(path) > MAX_DEPTH:
        raise DynaferryError(
            f"{quoted(text)} is not an attribute path: it needs 1 to {MAX_DEPTH} names between "
            "dots. "
            r"Write \. for a dot inside a name."
        )
    return path


@cache
def parse_selector(text: str) -> Selector:
    return selector_of(split_escaped(text, "."), text)


def path_of_name(name: str) -> str:
    """Escape an attribute's name, so that as a path it means only that top-level attribute."""
    return name.replace("\\", "\\\\").replace(".", "\\.")


@dataclass(frozen=True)
class Template:
    """Text with `{column}` holes. There is one more literal than there are columns."""

    literals: tuple[str, ...]
    columns: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        literals, columns = [""], []
        for token in _TEMPLATE_TOKEN.finditer(text):
            if token[1]:
                columns.append(token[1])
                literals.append("")
            elif token[0] in ("{", "}"):
                raise DynaferryError(
                    f"The template {quoted(text)} has a stray {token[0]}. "
                    "Write {column} for a value, and {{ or }} for a brace."
                )
            else:
                literals[-1] += token[0][0] if token[0] in ("{{", "}}") else token[0]
        return cls(tuple(literals), tuple(columns))

    def fill(self, values: Item) -> str:
        text = self.literals[0]
        for column, literal in self._holes:
            value = values.get(column) or find(values, parse_selector(column)) or {"NULL": True}
            content: str = value.get("S") or ("" if "NULL" in value else text_of(value))
            if not content:
                raise BadRecordError(f"{quoted(column)} is empty, and --set needs it")
            text += content + literal
        return text

    @cached_property
    def _holes(self) -> list[tuple[str, str]]:
        return list(zip(self.columns, self.literals[1:], strict=True))
