"""Turns option groups into command-line arguments, and parsed arguments into option groups."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import Field, fields
from typing import Any, TypeVar

from dynaferry.base.errors import DynaferryError, checking_usage, quoted
from dynaferry.base.options import Connection, flag_of
from dynaferry.spec.commands import READ_ONLY

T = TypeVar("T")


_PER_SIDE_OPTIONS = ("region", "profile", "endpoint_url", "role_arn")
_ADVICE_FOR_REPEATS = {
    "--key": "Name the second attribute of a key with --sort-key",
    "--where": "Join the conditions with AND or OR",
    "--delete-where": "Join the conditions with AND or OR",
    "--filter-expression": "Join the conditions with AND or OR",
}


class OneValue(argparse.Action):
    """Stores an option's value, and refuses a second value instead of replacing the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            advice = _ADVICE_FOR_REPEATS.get(option_string or "", "Give it once")
            parser.error(f"{option_string} takes one value, and is given twice. {advice}")
        setattr(namespace, self.dest, values)


class Actions(argparse._SubParsersAction):  # type: ignore[type-arg]
    """Parses an action, and keeps the options that came before its name.

    argparse would replace those with the action's defaults.
    """

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        options = [action for action in parser._actions if isinstance(action, OneValue)]
        earlier = [(option, getattr(namespace, option.dest)) for option in options]
        super().__call__(parser, namespace, values, option_string)
        for option, value in earlier:
            if value is not None:
                option(parser, namespace, value, option.option_strings[0])


def _pair_parser(separator: str, metavar: str) -> Callable[[str], tuple[str, str]]:
    def parse(text: str) -> tuple[str, str]:
        # A column's name may hold a colon, and a template an equals sign.
        left, found, right = (
            text.rpartition(separator) if separator == ":" else text.partition(separator)
        )
        if not (found and left):
            raise argparse.ArgumentTypeError(f"{text!r} is not of the form {metavar}")
        return left, right

    return parse


def _split_names(text: str) -> list[str]:
    from dynaferry.model.templates import split_escaped

    return split_escaped(text, ",")


def _add_option(
    group: Any, option: Field[Any], dest: str, flag: str, help: str | None = None
) -> None:
    metadata = option.metadata
    settings: dict[str, Any] = {
        "action": OneValue,
        "metavar": metadata["metavar"],
        "type": metadata.get("parse"),
        "choices": metadata.get("choices"),
    }
    text = metadata["help"]
    if option.default is False:
        settings = {"action": "store_true"}
    elif "separator" in metadata:
        settings |= {
            "action": "append",
            "type": _pair_parser(metadata["separator"], metadata["metavar"]),
        }
    elif option.default == ():
        settings |= {"action": "extend", "type": _split_names}
    elif option.default is not None:
        text += (
            f" (default: {option.default:g})"
            if isinstance(option.default, float)
            else f" (default: {option.default})"
        )
    if metadata.get("choices"):
        settings["metavar"] = option.name.rpartition("_")[2].upper()
        text = (
            f"{text}: {', '.join(metadata['choices'])}"
            if option.default is None
            else f"{text}; one of {', '.join(metadata['choices'])}"
        )
    group.add_argument(
        flag, dest=dest, default=None, help=help or text.replace("%", "%%"), **settings
    )


def add_group(
    parser: argparse.ArgumentParser,
    title: str,
    kind: type,
    only: Iterable[str] | None = None,
) -> Any:
    group = parser.add_argument_group(title)
    for option in fields(kind):
        if option.metadata and (only is None or option.name in only):
            _add_option(group, option, f"{kind.__name__}.{option.name}", flag_of(option))
    return group


def add_connection(parser: argparse.ArgumentParser, sides: bool = True) -> None:
    group = add_group(parser, "connection", Connection)
    for prefix, side in (("from", "source"), ("to", "target")) if sides else ():
        for option in fields(Connection):
            if option.name in _PER_SIDE_OPTIONS:
                flag = flag_of(option)
                _add_option(
                    group,
                    option,
                    f"{prefix}.{option.name}",
                    f"--{prefix}-{flag[2:]}",
                    f"{flag} for the {side} only",
                )


def add_output(group: Any) -> None:
    group.add_argument(
        "--json", action="store_true", help="print the result as one JSON object on stdout"
    )
    add_quiet(group)


def add_quiet(group: Any) -> None:
    group.add_argument("--quiet", action="store_true", help="print only what went wrong")


def options_from(arguments: argparse.Namespace, kind: type[T], prefix: str | None = None) -> T:
    """Build an option group from the arguments, and check each of its values."""
    from dynaferry.spec.values import check_values

    given = {}
    only_reads = arguments.handler in (*READ_ONLY, "ls", "jobs")
    with checking_usage(writes=bool(getattr(arguments, "Check.repair", None)) or not only_reads):
        for option in fields(kind):  # type: ignore[arg-type]
            value = getattr(arguments, f"{prefix or kind.__name__}.{option.name}", None)
            if value is not None:
                is_pairs = "separator" in option.metadata
                given[option.name] = _pairs_to_dict(value, flag_of(option)) if is_pairs else value
        group = kind(**given)
        check_values(group, prefix)
    return group


def _pairs_to_dict(pairs: list[tuple[str, str]], flag: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise DynaferryError(
                f"{flag} gives {quoted(name)} two values, {quoted(values[name])} and "
                f"{quoted(value)}. Keep one of them."
            )
    return values
