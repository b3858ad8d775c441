"""Finding what `--mask` would break or miss, from the target and the first records."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.base.options import MaskKey, Shape
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.files.listing import some_paths
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.keys_and_types import shaped_sample
from dynaferry.model import selectors
from dynaferry.model.keys import KeySchema
from dynaferry.model.masks import SHORTEST_DISTINCTIVE_TEXT, ShownValue, texts_in
from dynaferry.model.shaper import Shaper, without_empty
from dynaferry.model.templates import parse_selector

_RECORDS = 100
_KIND_OF_KEY = re.compile("[A-Za-z_]+[#:|_-]")
_TEXTS_OF_A_PATH = 10


def check_masks(info: SourceInfo, shaper: Shaper, newer_by: str | None, reporter: Reporter) -> None:
    if shaper.masker is None:
        return
    meanings = {
        "--newer-by compares it, and hashes have no order": newer_by,
        "it is the table's TTL, and the items would never expire": shaper.time_to_live,
    }
    for reason, name in meanings.items():
        for column in shaper.masks(shaper.columns_behind(name)) if name else ():
            raise DynaferryError(f"--mask cannot take {quoted(column)}: {reason}. Leave it out.")
    _note_unmasked_copies(info, shaper.shape, reporter)
    headers = {sample.origin: sample.columns for sample in info.evidence.samples if sample.columns}
    for column in shaper.masks({name: None for names in headers.values() for name in names}):
        if lacking := [origin for origin, names in headers.items() if column not in names]:
            reporter.note(
                f"--mask names {quoted(column)}, which is no column of {some_paths(lacking)}. If "
                "it has another name there, mask that too."
            )


def revealing_keys(info: SourceInfo, shaper: Shaper) -> tuple[ShownValue, ...]:
    """Find the kinds of key, such as USER#…, that show a masked value in the source's evidence."""
    if shaper.masker is None:
        return ()
    names = {*(info.keys.types if info.keys else ()), *(shaper.keys.types if shaper.keys else ())}
    found: dict[tuple[str, str], ShownValue] = {}
    for cells in (cells for batch in info.evidence.batches for cells in batch.cells()):
        with suppress(BadRecordError):
            record = without_empty(shaper.typed(cells))
            for shown in shaper.masker.shown_in_keys(record, record, sorted(names)):
                if _KIND_OF_KEY.fullmatch(shown.before):
                    found.setdefault((shown.key, shown.before), shown)
    return tuple(found.values())


def masks_keys(info: SourceInfo, shape: Shape, keys: KeySchema) -> bool:
    """Whether the items' keys in the target depend on the key of the mask."""
    shaper = Shaper(shape, keys)
    if shaper.masker is None or not shaper.transform:
        return bool(shaper.masked_keys(keys))
    other = Shaper(replace(shape, mask_key=MaskKey("another")), keys)
    ours, theirs = (
        [[item.get(name) for name in keys.names] for item in shaped_sample(info, one)]
        for one in (shaper, other)
    )
    return ours != theirs or not ours


def _note_unmasked_copies(info: SourceInfo, shape: Shape, reporter: Reporter) -> None:
    """Note the attributes that repeat the text of a masked one, and are not masked themselves.

    This is only a hint, because it sees only the first records. Keys are checked in every record.
    """
    shaper, found = Shaper(replace(shape, transform=None), None), dict[str, str]()
    for cells in islice(
        (cells for sample in info.evidence.samples for cells in sample.cells()), _RECORDS
    ):
        with suppress(BadRecordError):
            for item in shaper.items(cells):
                shown = {name: "\n".join(texts_in(value)) for name, value in item.items()}
                for path in shape.mask:
                    masked = selectors.only(without_empty(cells), [parse_selector(path)])
                    texts = (
                        text
                        for text in texts_in({"M": masked})
                        if len(text) >= SHORTEST_DISTINCTIVE_TEXT
                    )
                    for text in islice(texts, _TEXTS_OF_A_PATH):
                        found |= {name: path for name in shown if text in shown[name]}
    for name, path in list(found.items())[:5]:
        reporter.note(
            f"{quoted(name)} repeats the text of {quoted(path)}, and is not masked. Mask it too, "
            "or make it from the masked value with --set."
        )
