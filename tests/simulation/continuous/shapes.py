"""The shapes of a continuous backup, each with a plain model."""

from dynaferry.base.options import MaskKey, Shape
from dynaferry.model.shaper import Shaper

_RENAMES = {"id": "pk", "name": "size", "size": "title"}


def draw_shape(chance, keys):
    """Return the options, and a function from an item to what the backup holds for it, if any."""
    kind = chance.choice(["same", "same", "same", "where", "rename", "mask", "transform"])
    if kind == "where":
        return Shape(where="tenant = 'acme'"), lambda item: item if _is_acme(item) else None
    if kind == "rename":
        renames = _RENAMES
        return Shape(rename=renames), lambda item: {renames.get(n, n): v for n, v in item.items()}
    if kind == "mask":
        return _masked(("email", "id") if keys.types["id"] == "S" else ("email",))
    if kind == "transform":
        flag = {"kept": {"BOOL": True}}
        return Shape(transform=_flag_acme), lambda item: item | flag if _is_acme(item) else None
    return Shape(), lambda item: item


def _masked(names):
    """The masks themselves are the product's, as other tests check those."""
    shape = Shape(mask=names, mask_key=MaskKey("a secret of some length"))
    shaper = Shaper(shape, None)
    return shape, lambda item: item | shaper.items({name: item[name] for name in names})[0]


def _is_acme(item):
    return item["tenant"]["S"] == "acme"


def _flag_acme(item):
    return item | {"kept": True} if item["tenant"] == "acme" else None
