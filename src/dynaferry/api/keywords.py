"""Giving the fields of `Shape` to a library call as keywords."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict

from dynaferry.base.errors import RefusedError
from dynaferry.base.options import (
    Check,
    Follow,
    Format,
    Job,
    Pace,
    Read,
    Shape,
    Write,
    non_defaults,
)


class ShapeKeywords(TypedDict, total=False):
    """The fields of `Shape` that a call takes as keywords."""

    types: Mapping[str, str]
    decimal_comma: bool
    date_format: str | None
    infer: bool
    empty: Literal["omit", "null", "string"]
    where: str | None
    delete_where: str | None
    mask: Sequence[str]
    set: Mapping[str, str]
    rename: Mapping[str, str]
    select: Sequence[str]
    drop: Sequence[str]
    transform: str | Callable[[dict[str, Any]], Any] | None
    limit: int | None


def with_keywords(call: str, shape: Shape, keywords: ShapeKeywords) -> Shape:
    for name in keywords.keys() - ShapeKeywords.__optional_keys__:
        groups = (Read, Format, Pace, Write, Job, Check, Follow)
        group = next((group.__name__ for group in groups if hasattr(group, name)), None)
        advice = f". Give {group.lower()}={group}({name}=...)" if group else ""
        raise TypeError(f"{call}() got an unexpected keyword argument {name!r}{advice}")
    for name in keywords.keys() & non_defaults(shape).keys():
        raise RefusedError(f"{name} is given as a keyword and in shape=. Choose one.", code="usage")
    return replace(shape, **keywords)
