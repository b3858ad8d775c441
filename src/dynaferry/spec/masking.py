"""Where the key of `--mask` comes from, and what a mask cannot go with."""

import os
import secrets
from dataclasses import replace

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import MaskKey, Shape
from dynaferry.model.templates import parse_path

KEY_VARIABLE = "DYNAFERRY_MASK_KEY"
_SHORTEST_KEY = 16


def with_mask_key(shape: Shape) -> Shape:
    if not shape.mask or shape.mask_key:
        return shape
    _refuse_unmasked_values(shape)
    secret = os.environ.get(KEY_VARIABLE)
    if secret is None:
        return replace(shape, mask_key=MaskKey(secrets.token_hex(32), random=True))
    if len(secret) < _SHORTEST_KEY:
        raise DynaferryError(
            f"{KEY_VARIABLE} has under {_SHORTEST_KEY} characters, so it could be guessed. Set it "
            "to a long random text, or unset it to have a key for this job alone."
        )
    return replace(shape, mask_key=MaskKey(secret))


def has_random_key(shape: Shape) -> bool:
    return shape.mask_key is not None and shape.mask_key.random


def refuse_random_key(shape: Shape, why: str) -> None:
    """Refuse a random mask key in a job whose masks must match those of another run."""
    if has_random_key(shape):
        raise DynaferryError(f"With --mask, {why}, so it needs a key in {KEY_VARIABLE}.")


def _refuse_unmasked_values(shape: Shape) -> None:
    """Refuse a `--set` or `--rename` into a masked path, whose value would not be masked."""
    masks = {parse_path(path): path for path in shape.mask}
    placed = {f"--set {path}": path for path in shape.set} | {
        f"--rename {column}={path}": path
        for column, path in shape.rename.items()
        if column not in shape.mask and (column,) not in masks
    }
    for option, path in placed.items():
        for mask, text in masks.items():
            if all(ours == theirs for ours, theirs in zip(mask, parse_path(path), strict=False)):
                raise DynaferryError(
                    f"--mask {text} comes before {option}, so it would not hide what that puts "
                    "there. Name the source's own attributes in --mask."
                )
