"""The `--entity` options that give each entity a table of its own in a database."""

import re

from dynaferry.commands.inspect.findings import Entity
from dynaferry.commands.inspect.key_parts import VALUE
from dynaferry.connectors.sql_tables.columns import new_name
from dynaferry.model.where import written_name, written_text

# A name of one word may be a keyword, as `order` is. These starts are keywords' or are reserved.
_NEEDS_A_PREFIX = re.compile(r"[^_]*$|(current|session|system|sqlite|pg|dynaferry)_")


def entity_options(entities: list[Entity], key: tuple[str, ...]) -> list[str]:
    """Return each NAME=CONDITION, in the order in which the first match is the right one.

    An entity whose keys have no constant gets none, as its items are the rest.
    """
    names: dict[str, str] = {}
    for entity in sorted(entities, key=_narrowness, reverse=True) if entities[1:] else ():
        tests = (
            test for pair in zip(key, _patterns(entity), strict=True) for test in _tests(*pair)
        )
        condition = " AND ".join(dict.fromkeys(tests))
        if condition and condition not in names:
            names[condition] = new_name(_name_for(entity), names.values())
    return [f"{name}={condition}" for condition, name in names.items()]


def _patterns(entity: Entity) -> list[str]:
    return list(filter(None, (entity.partition_key, entity.sort_key)))


def _narrowness(entity: Entity) -> list[tuple[bool, int]]:
    """Rank `ORDER#…#ITEM#…` above `ORDER#…`, whose condition its keys meet too."""
    return [(VALUE not in one, len(one.replace(VALUE, ""))) for one in _patterns(entity)]


def _tests(attribute: str, pattern: str) -> list[str]:
    name, (start, *later) = written_name(attribute), pattern.split(VALUE)
    if not later:
        return [f"{name} = {written_text(start)}"]
    tests = [f"begins_with({name}, {written_text(start)})"] if start else []
    return tests + [f"contains({name}, {written_text(text)})" for text in later if text]


def _name_for(entity: Entity) -> str:
    words = re.findall(r"[^\W_]+", " ".join(_patterns(entity)).lower())
    name = "_".join(dict.fromkeys(words))
    return f"entity_{name}" if _NEEDS_A_PREFIX.match(name) else name
