"""The `'` that keeps a spreadsheet from running a cell as a formula."""

import re

from dynaferry.formats.reading import Input
from dynaferry.model.batches import Omissions

# Text that already looks guarded gets another `'`, so that reading can always take one off.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*(?![+-][0-9]+(?:\.[0-9]+)?\Z)[=+\-@])")
_SUSPECT_START = re.compile(r"\0['\s=+\-@]")


def needs_guard(text: str) -> bool:
    return _FORMULA.match(text) is not None


def may_need_guard(cells: list[str]) -> bool:
    """Test many cells at once. It returns false only if none of them needs a guard."""
    return _SUSPECT_START.search("\0" + "\0".join(cells)) is not None


def unguarded(cells: list[str], source: Input) -> list[str]:
    """Return the cells without their guards, and count those as omissions."""
    if "\0'" not in "\0" + "\0".join(cells):
        return cells
    plain = [cell[1:] if cell[:1] == "'" and needs_guard(cell) else cell for cell in cells]
    if guards := sum(map(str.__ne__, cells, plain)):
        source.omit(Omissions(guards=guards))
    return plain
