"""What a job does with its columns, for a reader whose cells can be taken in two ways."""

from dataclasses import dataclass, field
from typing import Self

from dynaferry.base.options import Shape
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.model.where import Lists


@dataclass(frozen=True, kw_only=True)
class ColumnUses:
    """Which columns a job takes as text, which it leaves out, and how it chooses records."""

    # These names are in lower case, since a key's column may be spelled in another case.
    as_text: frozenset[str] = frozenset()
    pruning: Shape = field(default_factory=Shape)
    typed: frozenset[str] = frozenset()
    where: str | None = None
    delete_where: str | None = None
    lists: Lists | None = None

    @classmethod
    def of(cls, shaper: Shaper, keys: KeySchema | None) -> Self:
        shape = shaper.shape
        types = {
            column: kind
            for name, kind in (keys.types if keys else {}).items()
            for column in shaper.columns_behind(name)
        }
        in_templates = (column for one in shaper.sets.values() for column in one.columns)
        types = dict.fromkeys(in_templates, "S") | types | dict(shape.types)
        return cls(
            as_text=frozenset(c.casefold() for c, kind in types.items() if kind.upper() == "S"),
            pruning=Shape(select=shape.select, drop=shape.drop),
            typed=frozenset(shape.types),
            where=shape.where,
            delete_where=shape.delete_where,
            lists=shape.lists,
        )

    def left_out(self, columns: tuple[str, ...]) -> set[str]:
        """Return the columns that `--select` and `--drop` do not keep."""
        shaper = Shaper(self.pruning, None)
        return {column for column in columns if not shaper.keeps(column)}
