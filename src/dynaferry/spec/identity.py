"""What makes two runs the same job.

Stored jobs are found by these digests, so they must not change.
"""

import hashlib
import json
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import msgspec

from dynaferry.base.options import Shape, non_defaults
from dynaferry.model.transforms import Script
from dynaferry.model.where import without_file_names


@dataclass(frozen=True, kw_only=True)
class JobIdentity:
    """Which job a run belongs to, and whether an earlier run of it can be continued."""

    # This is a digest of the source, the target and the options that decide the result.
    id: str
    title: str
    # This is a digest of the source and the target alone.
    ends: str | None = None
    # These are the file, folder or glob that the job reads, and a digest of its target alone.
    source_path: str | None = None
    destination: str | None = None
    loads_rejects: bool = False
    # A resume needs this JSON value to be unchanged.
    fingerprint: Any = None
    # This must be unchanged too, but is compared only if the earlier run recorded it.
    pin: Any = None
    # Starting the job over would apply its updates a second time.
    repeats_updates: bool = False
    # This is a digest of the content of the job's files and of its transform. If it is set, it
    # takes the place of `fingerprint`.
    content: str | None = None
    # A job that is not safe to repeat also has this id, which does not depend on where its files
    # are.
    portable_id: str | None = None
    # Two jobs that share a signature would apply some of the same updates. Each of the
    # `whole_signatures` stands for all of the job's input, and each of the others for one file.
    signatures: tuple[str, ...] = ()
    whole_signatures: tuple[str, ...] = ()
    # The job changes the table that it reads.
    edits: bool = False
    # This comes from `mask_key_digest`.
    mask_key: str | None = None
    # This is the id of the multi-table job that this job is a part of.
    parent: str | None = None
    # This says why the job cannot be resumed, if it cannot.
    unresumable: str | None = None


# With state on S3, a job may go on in a checkout that lies elsewhere. This is then the working
# folder, and what is inside it is known by its relative path.
movable_folder: ContextVar[str | None] = ContextVar("movable_folder", default=None)


def digest_of(*parts: Any) -> str:
    return exact_digest_of(*(known_as(parts) if movable_folder.get() else parts))


def exact_digest_of(*parts: Any) -> str:
    """Return a digest in which a path stands for that very place on this machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def known_as(value: Any) -> Any:
    """Return the JSON value with each absolute path in it as the job's later runs will know it."""
    if isinstance(value, list | tuple):
        return list(map(known_as, value))
    if isinstance(value, dict):
        return {name: known_as(inner) for name, inner in value.items()}
    folder = movable_folder.get()
    if folder and isinstance(value, str) and f"{value}/".startswith(f"{folder}/"):
        return "." + value.removeprefix(folder)
    return value


def shape_identity(shape: Shape) -> tuple[Any, Any]:
    """Return the settings that identify a shape, and a digest of its transform and its lists."""
    settings = non_defaults(shape)
    transform, code = settings.pop("transform", None), None
    if isinstance(transform, Script):
        settings["transform"], code = (
            [transform.path, transform.function],
            digest_of(transform.text.hex()),
        )
    elif transform:
        settings["transform"] = getattr(transform, "__qualname__", type(transform).__qualname__)
        code = (
            digest_of(_code_identity(transform.__code__))
            if hasattr(transform, "__code__")
            else None
        )
    settings.pop("mask_key", None)
    if lists := settings.pop("lists", None):
        code = digest_of(code, lists.digest)
    return msgspec.to_builtins(settings, enc_hook=dict), code


def portable_shape(shape: Shape) -> tuple[Any, Any, Any]:
    """Split a shape into its settings, its transform's name and that transform's code.

    None of the three depends on where the transform's file or a list of values lies.
    """
    settings, code = shape_identity(shape)
    name = settings.pop("transform", None)
    for option in settings.keys() & {"where", "delete_where"} if shape.lists else ():
        settings[option] = [without_file_names(settings[option]), shape.lists.digest]
    if isinstance(script := shape.transform, Script):
        return settings, [Path(script.path).name, script.function], [code, script.function]
    # A function's name tells nothing by itself, as all lambdas have the same one.
    return settings, [name, code], [name, code]


def form_digest(shape: Shape) -> str | None:
    """Return a digest of the options that decide which attributes the items have."""
    settings = shape_identity(shape)[0]
    form = {name: settings.get(name) for name in ("set", "rename", "select", "drop", "transform")}
    return digest_of(form) if any(form.values()) else None


def mask_key_digest(shape: Shape) -> str | None:
    """Return a digest of the mask key, or `None` for a random key, which is stored with its job."""
    key = shape.mask_key
    return digest_of("mask", key.secret) if key and not key.random else None


def _code_identity(code: Any) -> Any:
    """Return a function's code, constants and names, but not its place in a file or a notebook."""
    if isinstance(code, CodeType):
        return [
            code.co_code.hex(),
            code.co_names,
            [_code_identity(constant) for constant in code.co_consts],
        ]
    # A set's order differs from one process to the next.
    return sorted(map(repr, code)) if isinstance(code, frozenset) else repr(code)
