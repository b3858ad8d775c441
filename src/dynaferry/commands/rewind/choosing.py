"""Choosing the items to rewind by `--where`, and refusing a condition that is mistaken."""

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.base.reporting import SilentReporter
from dynaferry.connectors.source import Evidence, SourceInfo
from dynaferry.engine.checks.conditions import check_conditions
from dynaferry.model.batches import Items
from dynaferry.model.choosing import Chooser
from dynaferry.model.conditions import Path
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.model.values import Item, Value

_MOST_NAMES = 1000
_NULL: Value = {"NULL": True}


class ItemChooser:
    """Takes an item if it matches the condition in any of its images."""

    def __init__(self, shape: Shape) -> None:
        self._shaper = Shaper(shape, None)
        where = self._shaper.where
        self._chooser = Chooser(where, "--where", deletes=False) if where else None
        self._paths = [path for test in where.tests() for path in test.paths()] if where else []
        # This has the first image with each type of value at each of the paths.
        self._witnesses: dict[tuple[Path, str], Item] = {}
        # These attributes of the images, with no values, let a misspelt name be corrected.
        self._names: Item = {}
        # This has a bit for each entry of an `IN @FILE`, which is set once an item has the entry.
        self.entries_found = bytearray(shape.lists.count // 8 + 1 if shape.lists else 0)

    def takes(self, *images: Item | None) -> bool:
        if self._chooser is None:
            return True
        found = self._chooser.entries_found = set()
        is_taken = False
        for image in filter(None, images):
            if len(self._names) < _MOST_NAMES:
                self._names |= dict.fromkeys(image, _NULL)
            for path in self._paths:
                for tag in path.of(image) or ():
                    self._witnesses.setdefault((path, tag), image)
            is_taken |= self._chooser.takes(image)
        for number in found:
            self.entries_found[number // 8] |= 1 << number % 8
        return is_taken

    def refuse_mistakes(self, table: str, keys: KeySchema) -> None:
        """Refuse a name that no image had, or a value of a type that none had.

        Such a condition takes every item or none, and either would end with exit status 0.
        """
        if not self._names:
            return
        images = [self._names, *self._witnesses.values()]
        evidence = Evidence(samples=[Items(records=images)], fully_sampled=True)
        info = SourceInfo(name=f"the changes to {table}", keys=keys, evidence=evidence)
        check_conditions(info, self._shaper, SilentReporter(), deletes=False)
        for path in self._paths:
            if not (path.quoted or any(map(path.of, images))):
                raise DynaferryError(
                    f"--where names {quoted(path)}, which no changed item of {table} has. Check "
                    "its spelling, and if it is right, put its first name in double quotes."
                )
