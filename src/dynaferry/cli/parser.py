"""The command line, built from the option groups. Nothing heavy is imported, so `--help` is instant."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import Field, fields
from typing import Any, NoReturn, TypeVar

from dynaferry.cli import help_texts
from dynaferry.options import Check, Connection, Export, Follow, Format, Import, Job, Pace, Read, Shape, Write, flag_of

T = TypeVar("T")

_SIDED = ("region", "profile", "endpoint_url", "role_arn")
_READING = ("from_format", "encoding", "delimiter", "skip_rows", "sheet", "overwrite")
_EXPRESSIONS = (
    "filter_expression",
    "key_condition_expression",
    "expression_attribute_names",
    "expression_attribute_values",
)
_RESHAPING = ("types", "decimal_comma", "date_format", "set", "rename", "select", "drop", "transform")
_CREATING = ("create", "key", "sort_key", "create_wcu", "create_rcu")
_REJECTS = ("rejects", "max_rejects")
_AGAIN = ("resume", "restart")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False, formatter_class=_Formatter)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=30)


def _pair(separator: str, metavar: str) -> Callable[[str], tuple[str, str]]:
    def parse(text: str) -> tuple[str, str]:
        # A column's name may hold a colon, and a template an equals sign.
        left, found, right = text.rpartition(separator) if separator == ":" else text.partition(separator)
        if not (found and left):
            raise argparse.ArgumentTypeError(f"{text!r} is not of the form {metavar}")
        return left, right

    return parse


def _names(text: str) -> list[str]:
    from dynaferry.items.templates import split_escaped

    return split_escaped(text, ",")


def _add_option(group: Any, option: Field[Any], dest: str, flag: str, help: str | None = None) -> None:
    about = option.metadata
    settings: dict[str, Any] = {
        "metavar": about["metavar"],
        "type": about.get("parse"),
        "choices": about.get("choices"),
    }
    text = about["help"]
    if option.default is False:
        settings = {"action": "store_true"}
    elif "separator" in about:
        settings |= {"action": "append", "type": _pair(about["separator"], about["metavar"])}
    elif option.default == ():
        settings |= {"action": "extend", "type": _names}
    elif option.default is not None:
        text += (
            f" (default: {option.default:g})" if isinstance(option.default, float) else f" (default: {option.default})"
        )
    if about.get("choices"):
        settings["metavar"] = option.name.rpartition("_")[2].upper()
        text = (
            f"{text}: {', '.join(about['choices'])}"
            if option.default is None
            else f"{text}; one of {', '.join(about['choices'])}"
        )
    group.add_argument(flag, dest=dest, default=None, help=help or text.replace("%", "%%"), **settings)


def _add(
    parser: argparse.ArgumentParser, title: str, kind: type, only: Iterable[str] | None = None, but: Iterable[str] = ()
) -> Any:
    group = parser.add_argument_group(title)
    for option in fields(kind):
        if option.metadata and option.name not in but and (only is None or option.name in only):
            _add_option(group, option, f"{kind.__name__}.{option.name}", flag_of(option))
    return group


def _add_connection(parser: argparse.ArgumentParser, sides: bool = True) -> None:
    group = _add(parser, "connection", Connection)
    for side, end in (("from", "source"), ("to", "target")) if sides else ():
        for option in fields(Connection):
            if option.name in _SIDED:
                flag = flag_of(option)
                _add_option(
                    group, option, f"{side}.{option.name}", f"--{side}-{flag[2:]}", f"{flag} for the {end} only"
                )


def _add_output(group: Any) -> None:
    group.add_argument("--json", action="store_true", help="print the result as one JSON object on stdout")
    group.add_argument("--quiet", action="store_true", help="print only what went wrong")


def options_from(arguments: argparse.Namespace, kind: type[T], prefix: str | None = None) -> T:
    given = {}
    for option in fields(kind):  # type: ignore[arg-type]
        if (value := getattr(arguments, f"{prefix or kind.__name__}.{option.name}", None)) is not None:
            given[option.name] = dict(value) if "separator" in option.metadata else value
    return kind(**given)


def build_parser() -> argparse.ArgumentParser:
    top = _Parser(prog="dynaferry", description=help_texts.DESCRIPTION, epilog=help_texts.EPILOG)
    top.add_argument("--version", action="store_true", help="print the version")
    top.add_argument(
        "--completion",
        choices=("bash", "zsh", "tcsh"),
        metavar="SHELL",
        help="print a completion script: bash, zsh or tcsh",
    )
    commands = top.add_subparsers(title="commands", dest="command", metavar="COMMAND")

    def command(within: Any, name: str, *ends: str) -> argparse.ArgumentParser:
        summary, description, examples = help_texts.COMMANDS[name]
        parser: argparse.ArgumentParser = within.add_parser(
            name.rpartition(" ")[2],
            prog=f"dynaferry {name}",
            help=summary,
            description=description,
            epilog="examples:\n" + "\n".join(f"  dynaferry {name} {example}".rstrip() for example in examples),
            usage=" ".join(["%(prog)s", *ends, "[options]"]),
        )
        parser.set_defaults(handler=name.replace(" ", "_"))
        for end in ends:
            plain = end.strip("[]")
            dest = plain.partition(".")[0].lower()
            argument = parser.add_argument(
                dest, metavar=plain, nargs="?" if end != plain else None, help=help_texts.ENDS[plain]
            )
            argument.complete = {"bash": "_shtab_compgen_files", "zsh": "_files", "tcsh": "f"}  # type: ignore[attr-defined]
        return parser

    _add_copying_commands(
        command(commands, "copy", "SOURCE", "TARGET"),
        command(commands, "verify", "SOURCE", "TABLE"),
        command(commands, "sync", "OLD", "NEW"),
    )
    _add_server_commands(command(commands, "export", "TABLE", "[S3URL]"), command(commands, "import", "S3URL", "TABLE"))
    lambdas = command(commands, "lambda").add_subparsers(title="actions", metavar="ACTION", required=True)
    _add_lambda_commands(
        command(lambdas, "lambda package", "OUT.zip"),
        command(lambdas, "lambda deploy", "OLD", "NEW"),
        command(lambdas, "lambda remove", "OLD", "NEW"),
        command(commands, "mark", "TABLE"),
    )
    _add_run(command(commands, "run", "JOB.yml", "[SOURCE]"))
    jobs = command(commands, "jobs")
    jobs.add_argument("--json", action="store_true", help="print them as one JSON object")
    actions = jobs.add_subparsers(title="actions", metavar="ACTION")
    _add_connection(command(actions, "jobs restore"), sides=False)
    for action in ("forget", "pause", "continue"):
        command(actions, f"jobs {action}", "ID")
    _add(command(actions, "jobs limit", "ID"), "pace", Pace, ("max_wcu", "max_rcu"))
    demo = command(commands, "demo", "[FILE]")
    demo.add_argument("--keep", action="store_true", help="leave the emulator running, and say how to use it")
    _add(demo, "format", Format, _READING, but=["overwrite"])
    _add(demo, "shape", Shape)
    _add(demo, "write", Write, ("key", "sort_key"))
    return top


def _add_copying_commands(
    copy: argparse.ArgumentParser, verify: argparse.ArgumentParser, sync: argparse.ArgumentParser
) -> None:
    _add(copy, "write", Write)
    _add(copy, "shape, applied in this order", Shape)
    _add(copy, "format", Format)
    _add(copy, "read, from a table or a database", Read)
    job = _add(copy, "job", Job)
    job.add_argument("--verify", action="store_true", help="compare the target with the source afterwards")
    _add_output(job)

    _add(verify, "compare", Check)
    _add(verify, "shape, as given to copy", Shape)
    _add(verify, "format", Format, _READING)
    _add(verify, "read, from a table or a database", Read, but=["via_export"])
    _add_output(_add(verify, "job", Job, _REJECTS))

    _add(sync, "follow", Follow)
    _add(sync, "write", Write, _CREATING)
    _add(sync, "shape, applied in this order", Shape, _RESHAPING)
    _add(sync, "backfill", Read, ("via_export", "segments"))
    _add_output(_add(sync, "job", Job, _REJECTS + _AGAIN))
    for parser in (copy, verify, sync):
        _add(parser, "pace", Pace)
        _add_connection(parser)


def _add_server_commands(export: argparse.ArgumentParser, importing: argparse.ArgumentParser) -> None:
    _add(export, "export", Export).add_argument("--list", action="store_true", help="show the table's past exports")
    _add(export, "filter", Read, _EXPRESSIONS)
    _add(importing, "import", Import)
    _add(importing, "new table", Write, ("key", "sort_key"))
    _add(importing, "format", Format, ("from_format", "delimiter"))
    for parser in (export, importing):
        _add_output(_add(parser, "job", Job, _AGAIN))
        _add_connection(parser, sides=parser is export)


def _add_lambda_commands(
    package: argparse.ArgumentParser,
    deploy: argparse.ArgumentParser,
    remove: argparse.ArgumentParser,
    mark: argparse.ArgumentParser,
) -> None:
    _add(package, "output", Format, ["overwrite"])
    _add(deploy, "stream", Follow, ["enable_stream"])
    for parser in (package, deploy):
        _add(parser, "shape, applied in this order", Shape, _RESHAPING)
    for parser in (deploy, remove):
        _add_connection(parser)
    mark.add_argument(
        "--attribute", default="migrate", metavar="NAME", help="attribute that holds the mark (default: migrate)"
    )
    mark.add_argument("--clear", action="store_true", help="remove the marks")
    _add(mark, "filter", Read, _EXPRESSIONS)
    _add(mark, "pace", Pace, but=("workers", "ray"))
    _add_output(_add(mark, "job", Job, _REJECTS + _AGAIN))
    _add_connection(mark, sides=False)


def _add_run(run: argparse.ArgumentParser) -> None:
    run.add_argument(
        "-D",
        dest="properties",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a Java system property, for `auth_method: properties`",
    )
    _add(run, "write", Write, ["at_least_once"])
    _add(run, "format of SOURCE", Format, _READING)
    _add(run, "read, from a database", Read, ("query", "table", "order_key"))
    _add_output(_add(run, "job", Job))
    _add(run, "pace", Pace)
    _add_connection(run)
