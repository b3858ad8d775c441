"""Catching text in a TTL, which would never expire, and in a version that is to be compared."""

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.keys_and_types import shaped_sample, type_flags
from dynaferry.model.dates import ISO_DATE
from dynaferry.model.shaper import Shaper


def check_time_to_live(info: SourceInfo, shaper: Shaper, target: str) -> bool:
    """Refuse sampled text in the TTL attribute, and return whether later text is to be rejected.

    JSON states its own types, so its text is converted only on request, as it is for a key.
    """
    name = shaper.time_to_live
    if name is None:
        return False
    own = keeps_own_time_to_live(info, shaper)
    if own and not shaper.transform:
        return False
    texts = [] if info.of_rejects else _sampled_texts(info, shaper, name)
    if own:
        held = [cells.get(name) for sample in info.evidence.samples[:1] for cells in sample.cells()]
        texts = [text for text in texts if {"S": text} not in held]
    if texts:
        column = shaper.type_name(name)
        convert = f"Convert it with {type_flags({column: 'N'})} (or :epoch, for dates)"
        advice = f"{convert}, or keep the text with {type_flags({column: 'S'})}"
        raise DynaferryError(
            f"{quoted(name)} is the TTL of {target}, and text such as {quoted(texts[0])} never "
            f"expires. {'Have the transform return a number' if shaper.transform else advice}."
        )
    return True


def keeps_own_time_to_live(info: SourceInfo, shaper: Shaper) -> bool:
    """Return whether the TTL comes straight from a table's attribute of the same name.

    Such an attribute is copied exactly, even if it holds values that never expire.
    """
    name = shaper.time_to_live
    return bool(info.keys and name and shaper.columns_behind(name) == (name,))


def check_newer_by(info: SourceInfo, shaper: Shaper, name: str) -> bool:
    """Check the `--newer-by` attribute, and return whether text in it must be a date."""
    column = shaper.type_name(name)
    if shaper.shape.types.get(column, "").upper() == "S":
        return False
    texts = _sampled_texts(info, shaper, name)
    if texts and not any(map(ISO_DATE.match, texts)):
        convert = (
            f"Give {type_flags({column: 'N'})} for numbers, {type_flags({column: 'epoch'})} for "
            "dates"
        )
        if shaper.transform:
            convert = "Have the transform return a number"
        raise DynaferryError(
            f"--newer-by would compare {quoted(name)} as text, in which 10 comes before 9, and it "
            f"holds {quoted(texts[0])}. {convert}, or give {type_flags({column: 'S'})} if the "
            "order of text is right."
        )
    return True


def _sampled_texts(info: SourceInfo, shaper: Shaper, name: str) -> list[str]:
    values = (item.get(name, {}) for item in shaped_sample(info, shaper))
    return [value["S"] for value in values if value.get("S")]
