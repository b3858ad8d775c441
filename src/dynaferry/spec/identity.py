"""What makes two runs the same job. Stored jobs are found by these digests, so they stay."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import msgspec

from dynaferry.base.options import Shape, non_defaults
from dynaferry.model.transforms import Script


@dataclass(frozen=True, kw_only=True)
class JobIdentity:
    """Which job a run belongs to, and whether an earlier run of it can be continued."""

    # A digest of the ends and of the options that decide the result.
    id: str
    title: str
    # A digest of the two ends alone.
    ends: str | None = None
    # The file, folder or glob that it reads, and a digest of its target alone.
    source_path: str | None = None
    destination: str | None = None
    loads_rejects: bool = False
    # A JSON value that must be unchanged for a resume.
    fingerprint: Any = None
    # The same, but compared only if the earlier run recorded one.
    pin: Any = None
    # Starting it over would apply updates a second time.
    repeats_updates: bool = False
    # A digest of the content of its files and of its transform, if that was worked out. It then
    # takes the place of `fingerprint`.
    content: str | None = None
    # For a job that is not safe to repeat: an id that does not depend on where its files lie.
    portable_id: str | None = None
    # Two such jobs that share one of these would apply some of the same updates. Those that are
    # `whole` stand for all of the job's input, and the others for one file each.
    signatures: tuple[str, ...] = ()
    whole_signatures: tuple[str, ...] = ()
    # It changes the table that it reads.
    edits: bool = False
    # As `mask_key_digest` gives it.
    mask_key: str | None = None
    # The job of many tables that it is a part of.
    parent: str | None = None
    # Why it cannot be resumed, if it cannot.
    unresumable: str | None = None


def digest_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def shape_identity(shape: Shape) -> tuple[Any, Any]:
    """What makes it the same shape, and a digest of the transform's code."""
    settings = non_defaults(shape)
    transform, code = settings.pop("transform", None), None
    if isinstance(transform, Script):
        settings["transform"], code = (
            [transform.path, transform.function],
            digest_of(transform.text.hex()),
        )
    elif transform:
        settings["transform"] = getattr(transform, "__qualname__", type(transform).__qualname__)
        code = digest_of(_substance(transform.__code__)) if hasattr(transform, "__code__") else None
    settings.pop("mask_key", None)
    return msgspec.to_builtins(settings, enc_hook=dict), code


def portable_shape(shape: Shape) -> tuple[Any, Any, Any]:
    """Split a shape into its settings, its transform's name and that transform's code.

    None of the three depends on the folder that holds the transform's file.
    """
    settings, code = shape_identity(shape)
    name = settings.pop("transform", None)
    if isinstance(script := shape.transform, Script):
        return settings, [Path(script.path).name, script.function], [code, script.function]
    # A function's name tells nothing by itself, as all lambdas have the same one.
    return settings, [name, code], [name, code]


def form_digest(shape: Shape) -> str | None:
    """Of the options that say which attributes the items have."""
    settings = shape_identity(shape)[0]
    form = {name: settings.get(name) for name in ("set", "rename", "select", "drop", "transform")}
    return digest_of(form) if any(form.values()) else None


def mask_key_digest(shape: Shape) -> str | None:
    """`None` for a random key, which is kept with its job."""
    key = shape.mask_key
    return digest_of("mask", key.secret) if key and not key.random else None


def _substance(code: Any) -> Any:
    """A function's code, constants and names, but not its place in a file or a notebook."""
    if isinstance(code, CodeType):
        return [
            code.co_code.hex(),
            code.co_names,
            [_substance(constant) for constant in code.co_consts],
        ]
    # A set's order differs from one process to the next.
    return sorted(map(repr, code)) if isinstance(code, frozenset) else repr(code)
