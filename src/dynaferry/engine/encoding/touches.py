"""What a job's options do to its records, which decides the fast paths that it may take."""

from enum import Flag, auto

from dynaferry.base.options import Shape, non_defaults
from dynaferry.model.write_mode import Mode


class Touches(Flag):
    """The things that options do to a record. Each fast path names those that it can do too."""

    NOTHING = 0
    # Attributes are set, moved or left out.
    LAYOUT = auto()
    # Values are converted to other types.
    TYPES = auto()
    # Some records are skipped.
    FILTER = auto()
    MASKS = auto()
    TRANSFORM = auto()
    # What the transform returns is checked against the record that it was given.
    TRANSFORM_RESULTS = auto()
    # A row's empty cells become attributes.
    EMPTY_CELLS = auto()
    # A SQL row's NULLs remove attributes from the stored item.
    SQL_NULLS = auto()
    # Every record deletes its item.
    DELETES = auto()
    # A record's values decide which write it gives, or whether it can be written.
    CONDITIONS = auto()
    # An option that is not listed below is in use. No fast path accepts this.
    UNKNOWN = auto()

    def is_within(self, accepted: "Touches") -> bool:
        return not self & ~accepted


_SHAPE_OPTIONS = {
    "set": Touches.LAYOUT,
    "rename": Touches.LAYOUT,
    "select": Touches.LAYOUT,
    "drop": Touches.LAYOUT,
    "types": Touches.TYPES,
    "where": Touches.FILTER,
    "mask": Touches.MASKS,
    "transform": Touches.TRANSFORM,
    "empty": Touches.EMPTY_CELLS,
    "delete_where": Touches.CONDITIONS,
    # These only say how another option does its work.
    "decimal_comma": Touches.NOTHING,
    "date_format": Touches.NOTHING,
    "mask_key": Touches.NOTHING,
    "lists": Touches.NOTHING,
    # `--infer` has become `types` before there is a plan, and the pipeline applies `--limit`.
    "infer": Touches.NOTHING,
    "limit": Touches.NOTHING,
}
_MODE_OPTIONS = {
    "newer_by": Touches.CONDITIONS,
    "update": Touches.CONDITIONS,
    # The name is looked up below. The others matter only to the sink, or together with those above.
    "name": Touches.NOTHING,
    "newer_by_dates_only": Touches.NOTHING,
    "exactly_once": Touches.NOTHING,
    "batch_size": Touches.NOTHING,
}
_MODE_NAMES = {
    "replace": Touches.NOTHING,
    "insert": Touches.NOTHING,
    "edit": Touches.NOTHING,
    "merge": Touches.SQL_NULLS,
    "delete": Touches.DELETES,
}


def touched_by(shape: Shape, mode: Mode, one_to_one: bool) -> Touches:
    """Work out what these options touch.

    An option that nobody has listed counts as `UNKNOWN`, so forgetting one costs only speed.
    """
    touches = _MODE_NAMES.get(mode.name, Touches.UNKNOWN)
    for options, listed in ((shape, _SHAPE_OPTIONS), (mode, _MODE_OPTIONS)):
        for name, value in non_defaults(options).items():
            if name not in listed:
                touches |= Touches.UNKNOWN
            # An empty list is not the default tuple, but does as little.
            elif value:
                touches |= listed[name]
    if shape.transform and (shape.mask or one_to_one):
        touches |= Touches.TRANSFORM_RESULTS
    return touches
