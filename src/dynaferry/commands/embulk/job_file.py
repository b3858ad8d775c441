"""Reading a job file: YAML and Liquid, checked against the options that are known."""

import difflib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.commands.embulk.problems import report

T = TypeVar("T", bound=msgspec.Struct)

_MAX_BYTES = 1 << 20


class _Loader(yaml.BaseLoader):
    """Keeps scalars as text, so that `no`, `NULL` and `007` mean what the option says."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        if twice := [name for name in names if names.count(name) > 1]:
            raise yaml.MarkedYAMLError(
                problem=f"{quoted(twice[0])} is given twice", problem_mark=node.start_mark
            )
        mapping = super().construct_mapping(node, deep)
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise yaml.MarkedYAMLError(
                    problem="`<<` must name a mapping", problem_mark=node.start_mark
                )
            mapping = other | mapping
        return mapping


def read_job(path: Path, with_input: bool = True) -> dict[str, Any]:
    """Parse a job file, and leave out the sections that are not used.

    `exec` is always left out. Without `with_input`, so is all of `in` except its parser.
    """
    text, template = _text_of(path), None
    if path.suffix.lower() == ".liquid":
        # Imported here, so that plain YAML does not pay for loading Liquid.
        from dynaferry.commands.embulk.templates import Template

        template = Template(path, _text_of)
        text = template.with_placeholders(text)
    try:
        document = yaml.load(text, _Loader)
        if isinstance(document, dict):
            document.pop("exec", None)
            if not with_input and isinstance(document.get("in"), dict):
                document["in"] = {"parser": document["in"].get("parser")}
        document = _filled(document, template.filled if template else str, [100_000])
    except yaml.MarkedYAMLError as error:
        # The error does not quote the line, which may hold a secret key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        where = f"line {line} of what its Liquid gives" if template else f"line {line}"
        is_liquid = not template and ("{{" in text or "{%" in text)
        hint = " For Liquid, end the file's name in .liquid." if is_liquid else ""
        raise DynaferryError(
            f"{path}, {where}, is not valid YAML: {error.problem}.{hint}"
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise DynaferryError(
            f"{path} is not valid YAML ({type(error).__name__}). Fix it."
        ) from None
    if template and template.unset:
        raise DynaferryError(f"{path}: {' '.join(dict.fromkeys(template.unset))}")
    if not isinstance(document, dict):
        raise DynaferryError(
            f"{path} is not an Embulk job: it has no `out:`. Name the job first, then the data."
        )
    return document


def _text_of(path: Path) -> str:
    if path.stat().st_size > _MAX_BYTES:
        raise DynaferryError(
            f"{path} is over 1 MB, which is the limit for a job file. Name the job, then the data."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise DynaferryError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _filled(node: Any, fill: Callable[[str], str], allowance: list[int]) -> Any:
    # Aliases can make a small file describe a huge tree.
    allowance[0] -= 1
    if allowance[0] < 0:
        raise RecursionError
    if isinstance(node, dict):
        return {_filled(k, fill, allowance): _filled(v, fill, allowance) for k, v in node.items()}
    if isinstance(node, list):
        return [_filled(inner, fill, allowance) for inner in node]
    return fill(node) if node else node


def suggestion(given: object, valid: Collection[str]) -> str | None:
    """Suggest a valid name, but only for a likely misspelling: never `mysql` for `mongodb`."""
    near = difflib.get_close_matches(str(given).lower(), valid, n=1, cutoff=0.8)
    return f"Did you mean {near[0]!r}?" if near else None


def choice(given: object, valid: Collection[str], what: str) -> str:
    """Return `given` if it is valid, and otherwise raise an error that suggests what is."""
    if isinstance(given, str) and given in valid:
        return given
    if given is None:
        raise DynaferryError(f"{what} is not named. Give one of {', '.join(sorted(valid))}.")
    advice = suggestion(given, valid) or f"Supported: {', '.join(map(repr, sorted(valid)))}."
    raise DynaferryError(f"{what} {quoted(given)} is not supported. {advice}")


def plugin_type(given: object, valid: Collection[str], what: str) -> str:
    """Return the `type` of a section, or raise an error if it is not valid."""
    return choice(given.get("type") if isinstance(given, dict) else given, valid, what)


def section(kind: type[T], given: object, where: str) -> T:
    if not isinstance(given, dict):
        raise DynaferryError(f"`{where}` must hold options, such as `type: ...`.")
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    settings = {}
    for name, value in given.items():
        if name not in fields:
            advice = suggestion(name, fields) or "Remove it, if the job can do without."
            report(f"In `{where}`, the option {quoted(name)} is not supported. {advice}")
            continue
        field = fields[name]
        if field.type in (bool, bool | None) and isinstance(value, str):
            value = {"yes": "true", "on": "true", "no": "false", "off": "false"}.get(
                value.lower(), value
            )
        if value is not None or field.type == str | None:
            settings[name] = value
    try:
        return msgspec.convert(settings, kind, strict=False)
    except msgspec.ValidationError as error:
        raise DynaferryError(
            f"In `{where}`: {str(error).replace('$.', '')}. Correct the job file."
        ) from None
