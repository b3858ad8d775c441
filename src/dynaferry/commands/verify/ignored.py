"""What `--ignore` names: keeping it through a repair, and noticing a name that is misspelt."""

from collections.abc import Sequence

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.names import ShapedSample
from dynaferry.engine.encoding.digests import comparable, compared_part, ignored_selector
from dynaferry.model.results import Difference
from dynaferry.model.selectors import Selector, paths_in, without
from dynaferry.model.spellings import is_misspelling
from dynaferry.model.templates import parse_selector
from dynaferry.model.values import Item, Value


class NoPlaceError(Exception):
    """The source's item has no place for something that the target's must keep."""


def with_ignored_of(actual: Item, expected: Item, ignored: tuple[str, ...]) -> Item:
    """Return the compared part of `expected`, combined with the ignored part of `actual`."""
    selector = ignored_selector(ignored)
    return _graft(actual, compared_part(expected, selector), selector)


def _graft(actual: Item, compared: Item, selector: Selector) -> Item:
    item = dict(compared)
    for name, inner in selector.items():
        if name not in actual:
            continue
        theirs = {name: actual[name]}
        if inner is None or not (name in compared or compared_part(theirs, selector)):
            item |= theirs
        elif without(theirs, selector) is not theirs:
            item[name] = _graft_value(actual[name], compared.get(name, {"M": {}}), inner)
    return item


def _graft_value(actual: Value, compared: Value, selector: Selector) -> Value:
    if "M" in actual and "M" in compared:
        return {"M": _graft(actual["M"], compared["M"], selector)}
    # In a list that differs otherwise, nothing tells which element is which.
    if comparable(compared_part({"": actual}, {"": selector}), ()) != comparable(
        {"": compared}, ()
    ):
        raise NoPlaceError
    return actual


class MisspeltNames:
    """Finds a name in `--ignore` that no item has, and that resembles an attribute that differs."""

    def __init__(self, ignored: Sequence[str], info: SourceInfo, shape: Shape) -> None:
        self._ignored = tuple(ignored)
        unseen = ShapedSample(info, shape).lacking(ignored) if ignored else []
        self._unseen = {name: parse_selector(name) for name in unseen}
        self._meant: dict[str, str] = {}

    def see(self, difference: Difference) -> None:
        for item in filter(None, (difference.expected, difference.actual)):
            self._unseen = {n: s for n, s in self._unseen.items() if without(item, s) is item}
            if wanted := self._unseen.keys() - self._meant.keys():
                differing = {name: item[name] for name in difference.attributes if name in item}
                for path in paths_in(comparable(differing, self._ignored)):
                    self._meant |= {name: path for name in wanted if is_misspelling(name, path)}

    def refuse(self) -> None:
        for name in self._unseen:
            if name in self._meant:
                raise DynaferryError(
                    f"--ignore names {quoted(name)}, which none of the items that differ has. Did "
                    f"you mean {quoted(self._meant[name])}? Correct the name, or give both."
                )
