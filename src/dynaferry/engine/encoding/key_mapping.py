"""How a source table's keys become the target's, and whether the way leads back."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Self

from dynaferry.base.errors import BadRecordError
from dynaferry.base.options import Shape
from dynaferry.model.casts import cast_to
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.model.templates import Template
from dynaferry.model.values import Item

_MOST_READINGS = 100


def _key_templates(shaper: Shaper, target: KeySchema) -> list[Template]:
    """Each key attribute of the target as a template over the source's attributes."""
    templates = []
    for name in target.names:
        columns = shaper.columns_behind(name)[:1]
        templates.append(shaper.sets.get((name,)) or Template(("",) * (len(columns) + 1), columns))
    return templates


def undetermined_keys(shaper: Shaper, source: KeySchema, target: KeySchema) -> list[str]:
    """The source's key attributes that the target's key does not pin down."""
    # In {a}{b} nothing shows where one value ends.
    separated = [
        template for template in _key_templates(shaper, target) if all(template.literals[1:-1])
    ]
    return [
        name for name in source.names if not any(name in template.columns for template in separated)
    ]


def passes_keys_through(shaper: Shaper, source: KeySchema, target: KeySchema) -> bool:
    """Whether the target's key holds the source's key values as they are, if under other names."""
    plain = {
        c
        for name in target.names
        if (name,) not in shaper.sets
        for c in shaper.columns_behind(name)[:1]
    }
    changed = {*shaper.shape.types, *shaper.masks(plain)}
    return not shaper.transform and plain - changed >= set(source.names)


def keeps_keys(shaper: Shaper, source: KeySchema, target: KeySchema) -> bool:
    return len(source.names) == len(target.names) and passes_keys_through(shaper, source, target)


@dataclass(frozen=True)
class KeyMapping:
    """The way back from a target's key, by the options other than the transform.

    Most transforms leave the key alone. A source key that this gives may shape to another key.
    """

    templates: tuple[Template, ...]
    source: KeySchema

    @classmethod
    def of(cls, shape: Shape, source: KeySchema, target: KeySchema) -> Self:
        return cls(tuple(_key_templates(Shaper(shape, target), target)), source)

    def source_keys(self, key: Key) -> list[Key]:
        return list(dict.fromkeys(map(self.source.key, self.readings(key))))

    def leads_back(self, key: Key, source_key: Key) -> bool:
        return (self.keeps_keys and key == source_key) or source_key in self.source_keys(key)

    @cached_property
    def keeps_keys(self) -> bool:
        return self.templates == tuple(Template(("", ""), (name,)) for name in self.source.names)

    def readings(self, key: Key) -> list[Item]:
        """Each way to read the key as the values of its columns, the source's key among them."""
        types, items = self.source.types, []
        for parts in islice(product(*map(_readings, self.templates, key)), _MOST_READINGS):
            texts = {column: text for part in parts for column, text in part.items()}
            with suppress(BadRecordError):
                item = {c: cast_to(types.get(c, "S"))({"S": text}) for c, text in texts.items()}
                self.source.key(item)
                items.append(item)
        return items

    def could_make(self, key: Key) -> bool:
        """Whether the templates can give this key at all."""
        return all(map(_fits, self.templates, key)) and bool(self.readings(key))


def _fits(template: Template, text: str) -> bool:
    if not all(template.literals[1:-1]):
        return text.startswith(template.literals[0]) and text.endswith(template.literals[-1])
    return next(_fillings(template, text), None) is not None


def _readings(template: Template, text: str) -> list[dict[str, str]]:
    # If it cannot have filled this, the key's other part may still tell.
    if not all(template.literals[1:-1]):
        return [{}]
    return list(islice(_fillings(template, text), _MOST_READINGS)) or [{}]


def _fillings(template: Template, text: str) -> Iterator[dict[str, str]]:
    """The values that would fill the template to this text. A value may hold the separator."""
    first, *literals = template.literals

    def from_column(number: int, start: int) -> Iterator[dict[str, str]]:
        column, literal = template.columns[number], literals[number]
        if number == len(literals) - 1:
            end = len(text) - len(literal)
            if end > start and text.endswith(literal):
                yield {column: text[start:end]}
            return
        end = start
        while (end := text.find(literal, end + 1)) >= 0:
            for rest in from_column(number + 1, end + len(literal)):
                yield {column: text[start:end], **rest}

    if literals and text.startswith(first):
        yield from from_column(0, len(first))
    elif text == first and not literals:
        yield {}


def hides_source_keys(shaper: Shaper, source: KeySchema, target: KeySchema) -> bool:
    """Whether a target key can come from a source key that `KeyMapping` does not give."""
    numbers = [
        column
        for attribute in target.primary
        if attribute.type != "S"
        for column in shaper.columns_behind(attribute.name)
        if source.types.get(column) != attribute.type
    ]
    typed = shaper.shape.types.keys() & {*source.names, *target.names}
    return bool(shaper.transform or typed or numbers or shaper.masked_keys(target))
