"""How a source table's keys become the target's, and how to find a source key again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Self

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.model.casts import cast_to
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.model.templates import Template
from dynaferry.model.values import Item

_MAX_READINGS = 100


def _key_templates(shaper: Shaper, target: KeySchema) -> list[Template]:
    """Express each key attribute of the target as a template over the source's attributes."""
    templates = []
    for name in target.names:
        columns = shaper.columns_behind(name)[:1]
        templates.append(shaper.sets.get((name,)) or Template(("",) * (len(columns) + 1), columns))
    return templates


def undetermined_keys(shaper: Shaper, source: KeySchema, target: KeySchema) -> list[str]:
    """List the source's key attributes whose values cannot be told from the target's key."""
    # In {a}{b} nothing shows where one value ends.
    separated = [
        template for template in _key_templates(shaper, target) if all(template.literals[1:-1])
    ]
    return [
        name for name in source.names if not any(name in template.columns for template in separated)
    ]


def passes_keys_through(shaper: Shaper, source: KeySchema, target: KeySchema) -> bool:
    """Return whether the target's key holds the source's key values unchanged, under any names."""
    plain = {
        c
        for name in target.names
        if (name,) not in shaper.sets
        for c in shaper.columns_behind(name)[:1]
    }
    changed = {*shaper.shape.types, *shaper.masks(plain)}
    return not shaper.transform and plain - changed >= set(source.names)


def keeps_keys(shaper: Shaper, source: KeySchema, target: KeySchema) -> bool:
    """Return whether the target's key holds the source's key values unchanged, and nothing else."""
    return len(source.names) == len(target.names) and passes_keys_through(shaper, source, target)


@dataclass(frozen=True)
class KeyMapping:
    """Works back from a target's key to the source keys that could have given it.

    It ignores the transform, since most transforms leave the key alone. So a source key that it
    finds may still be shaped into another target key.
    """

    templates: tuple[Template, ...]
    source: KeySchema

    @classmethod
    def of(cls, shape: Shape, source: KeySchema, target: KeySchema) -> Self:
        return cls(tuple(_key_templates(Shaper(shape, target), target)), source)

    def source_keys(self, key: Key) -> list[Key]:
        return list(dict.fromkeys(map(self.source.key, self.readings(key))))

    def leads_back(self, key: Key, source_key: Key) -> bool:
        """Return whether `source_key` can be found again from the target's `key`."""
        return (self.keeps_keys and key == source_key) or source_key in self.source_keys(key)

    @cached_property
    def keeps_keys(self) -> bool:
        return self.templates == tuple(Template(("", ""), (name,)) for name in self.source.names)

    def readings(self, key: Key) -> list[Item]:
        """List each way to split the key into its columns' values that includes a source key."""
        types, items = self.source.types, []
        for parts in islice(product(*map(_readings, self.templates, key)), _MAX_READINGS):
            texts = {column: text for part in parts for column, text in part.items()}
            with suppress(BadRecordError):
                item = {c: cast_to(types.get(c, "S"))({"S": text}) for c, text in texts.items()}
                self.source.key(item)
                items.append(item)
        return items

    def could_make(self, key: Key) -> bool:
        """Return whether the templates can give this key at all."""
        return all(map(_could_fill, self.templates, key)) and bool(self.readings(key))


def _could_fill(template: Template, text: str) -> bool:
    if not all(template.literals[1:-1]):
        return text.startswith(template.literals[0]) and text.endswith(template.literals[-1])
    return next(_fillings(template, text), None) is not None


def _readings(template: Template, text: str) -> list[dict[str, str]]:
    # A template that cannot be split gives an empty reading: the key's other part may be enough.
    if not all(template.literals[1:-1]):
        return [{}]
    return list(islice(_fillings(template, text), _MAX_READINGS)) or [{}]


def _fillings(template: Template, text: str) -> Iterator[dict[str, str]]:
    """Yield each set of values that fills the template to this text.

    There can be several, because a value may contain the separator.
    """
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
    """Return whether a target key can come from a source key that `KeyMapping` does not find."""
    numbers = [
        column
        for attribute in target.primary
        if attribute.type != "S"
        for column in shaper.columns_behind(attribute.name)
        if source.types.get(column) != attribute.type
    ]
    typed = shaper.shape.types.keys() & {*source.names, *target.names}
    return bool(shaper.transform or typed or numbers or shaper.masked_keys(target))


def needs_old_images(shaper: Shaper, source: KeySchema, target: KeySchema) -> bool:
    """Return whether a change's old image decides which key is deleted, or whether one is."""
    return bool(shaper.where) or not keeps_keys(shaper, source, target)


def refuse_key_that_merges_items(shaper: Shaper, source: KeySchema, target: KeySchema) -> None:
    if not shaper.transform and (lost := undetermined_keys(shaper, source, target)):
        raise DynaferryError(
            f"The target's key, {target}, does not determine the source's {quoted(lost[0])}, so "
            "deleting one item could delete another. Give a new target the source's whole key, or "
            f"build the key from it, as in --set '{target.names[0]}=ITEM#{{{lost[0]}}}'."
        )
