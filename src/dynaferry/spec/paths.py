"""Whether two sources, each a file, a folder or a glob, can have a file in common."""

import re
from fnmatch import fnmatchcase

_WILDCARD = re.compile(r"[*?]|\[.*?\]")


def path_of(location: object) -> str | None:
    """Return a source's location if it is a path."""
    return location if isinstance(location, str) and location.startswith(("/", "s3://")) else None


def overlap(first: str, second: str) -> bool:
    """Return whether two absolute paths may share a file. If that is uncertain, return True."""
    parts = (path.rstrip("/").split("/") for path in (first, second))
    for ours, theirs in zip(*parts, strict=False):
        if "**" in (ours, theirs):
            return True
        if not _may_be_one_name(ours, theirs):
            return False
    return True


def _may_be_one_name(first: str, second: str) -> bool:
    ours, theirs = _WILDCARD.split(first), _WILDCARD.split(second)
    if len(ours) == 1 or len(theirs) == 1:
        return first == second or fnmatchcase(first, second) or fnmatchcase(second, first)
    start_alike = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return start_alike and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))
