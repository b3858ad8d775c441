"""The `read` call, which gives the items of any source to Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack

from dynaferry.api.calls import SourceLike
from dynaferry.api.passwords import redacted
from dynaferry.api.reading.result import Reading
from dynaferry.base.errors import DynaferryError, before_writing
from dynaferry.base.options import Connection, Format, Pace, Read, Shape, non_defaults
from dynaferry.base.reporting import Reporter
from dynaferry.spec.addresses import refuse_connection_string
from dynaferry.spec.job import JobSpec


class ShapeKeywords(TypedDict, total=False):
    """The fields of `Shape` that `read` takes as keywords."""

    types: Mapping[str, str]
    decimal_comma: bool
    date_format: str | None
    infer: bool
    empty: Literal["omit", "null", "string"]
    where: str | None
    mask: Sequence[str]
    set: Mapping[str, str]
    rename: Mapping[str, str]
    select: Sequence[str]
    drop: Sequence[str]
    transform: str | Callable[[dict[str, Any]], Any] | None
    limit: int | None


@redacted
def read(
    source: SourceLike,
    *,
    connection: Connection = Connection(),
    format: Format = Format(),
    read: Read = Read(),
    shape: Shape = Shape(),
    pace: Pace = Pace(),
    strict: bool = True,
    reporter: Reporter = Reporter(),
    **shaping: Unpack[ShapeKeywords],
) -> Reading:
    """Return the items of `source`, to loop over or to turn into a data frame.

    `source` is anything that `copy` can read. Nothing is read until you loop over the result, or
    call its `to_pandas`, `to_arrow` or `to_polars`. A loop gives dicts, with numbers as `Decimal`.
    The fields of `Shape` can be given as keywords, such as `where=` and `select=`.

    A record that cannot be read or shaped raises an error. With `strict=False`, it is only counted,
    in `Reading.summary`. An error is a `RefusedError` before the first item, and a `StoppedError`
    after it.
    """
    for name in shaping.keys() - ShapeKeywords.__optional_keys__:
        groups = [group.__name__ for group in (Read, Format, Pace) if hasattr(group, name)]
        advice = f". Give {groups[0].lower()}={groups[0]}({name}=...)" if groups else ""
        raise TypeError(f"read() got an unexpected keyword argument {name!r}{advice}")
    with before_writing():
        refuse_connection_string(source)
        for name in shaping.keys() & non_defaults(shape).keys():
            raise DynaferryError(f"{name} is given as a keyword and in shape=. Choose one.")
    spec = JobSpec(
        command="read",
        source=source,
        target="",
        connection=connection,
        format=format,
        read=read,
        shape=replace(shape, **shaping),
        pace=pace,
    )
    return Reading(spec, strict, reporter)
