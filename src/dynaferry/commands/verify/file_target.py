"""Files or a backup as the target of a comparison, and how their records become items."""

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Check, Shape
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.date_orders import with_date_orders
from dynaferry.engine.checks.keys_and_types import shaped_sample, type_flags
from dynaferry.engine.checks.names import listed, source_names
from dynaferry.engine.encoding.digests import comparable
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.targets.sides import FileTarget
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.model.values import Item


def lacks_types(info: SourceInfo) -> bool:
    """Return whether the files are CSV, TSV or workbooks, which hold other types as text."""
    return "columns" in info.options


def target_plan(info: SourceInfo, shape: Shape, keys: KeySchema) -> Plan:
    """Plan how to read the target, using only the options in `shape` that give cells types."""
    names = source_names(info)
    for key in keys.names:
        if names and key not in names:
            raise DynaferryError(
                f"{info.name} has no {quoted(key)} to match items by. It has {listed(names)}. Name "
                "its key with --key, and if the source calls that otherwise, give --rename "
                "SOURCE_NAME=NAME."
            )
    cells = Shape()
    if lacks_types(info):
        typed_as = {name: Shaper(shape, None).type_name(name) for name in names}
        cells = Shape(
            types={n: shape.types[own] for n, own in typed_as.items() if own in shape.types},
            decimal_comma=shape.decimal_comma,
            date_format=shape.date_format,
            empty=shape.empty,
        )
    shape = with_date_orders(info, cells)
    return Plan(shape=shape, keys=KeySchema(keys.primary), ordered=info.parts.ordered)


def check_types(source: SourceInfo, plan: Plan, target: FileTarget, check: Check) -> None:
    """Refuse to compare typed values with cells of text, all of which would differ."""
    info, shaper = target.source.info, Shaper(plan.shape, plan.keys)
    if not lacks_types(info):
        return
    ours = _types_in(shaped_sample(source, shaper), check)
    theirs = _types_in(shaped_sample(info, Shaper(target.plan.shape, target.plan.keys)), check)
    needed = {
        shaper.type_name(name): _type_for(tags)
        for name, tags in ours.items()
        if tags != {"S"} and theirs.get(name) == {"S"}
    }
    if needed:
        raise DynaferryError(
            f"{info.name} does not keep types, so its text would differ from the numbers and other "
            f"values of {source.name}. Give {type_flags(needed)} to convert its cells."
        )


def _types_in(items: list[Item], check: Check) -> dict[str, set[str]]:
    types: dict[str, set[str]] = {}
    for item in items:
        for name, value in comparable(item, tuple(check.ignore)).items():
            if "NULL" not in value:
                types.setdefault(name, set()).update(value)
    return types


def _type_for(tags: set[str]) -> str:
    """Return the `--type` for values with these tags. Mixed types are compared as text."""
    if tags <= {"M", "L"}:
        return "json"
    return min(tags) if len(tags) == 1 else "S"
