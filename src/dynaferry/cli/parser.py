"""Which options each command takes. Nothing heavy is imported, so `--help` is instant."""

import argparse
from collections.abc import Callable
from typing import Any

from dynaferry.base.options import (
    Check,
    Export,
    Follow,
    Format,
    Import,
    Inspect,
    Job,
    Mark,
    Pace,
    Period,
    Read,
    Rewind,
    Shape,
    Write,
)
from dynaferry.cli import help_texts
from dynaferry.cli.arguments import (
    Actions,
    OneValue,
    add_connection,
    add_group,
    add_output,
    add_quiet,
)
from dynaferry.cli.help import Parser
from dynaferry.spec.commands import LAMBDA_SHAPING, OPTIONS, READING, Command


def build_parser(complete_files: object = None, only: str | None = None) -> Parser:
    """Build the parser of every command, or only of the command that `only` names.

    The caller passes `shtab.FILE` as `complete_files`, as it is too slow to import every time.
    """
    top = Parser(prog="dynaferry", description=help_texts.DESCRIPTION, epilog=help_texts.EPILOG)
    top.add_argument("--version", action="store_true", help="print the version")
    top.add_argument(
        "--completion",
        action=OneValue,
        choices=("bash", "zsh", "tcsh"),
        metavar="SHELL",
        help="print a completion script: bash, zsh or tcsh",
    )
    commands = top.add_subparsers(title="commands", dest="command", metavar="COMMAND")

    names = [name for name in _COMMANDS if name.partition(" ")[0] == only] or list(_COMMANDS)
    within: dict[str, Any] = {"": commands}
    for name in names:
        positionals, add_options = _COMMANDS[name]
        parser = _add_command(
            within[name.rpartition(" ")[0]], name, positionals.split(), complete_files
        )
        if add_options:
            add_options(parser)
        if name.startswith("jobs"):
            add_group(parser, "state", Job, ("state",))
            add_connection(parser, sides=False)
        if name in ("lambda", "jobs"):
            within[name] = parser.add_subparsers(
                title="actions", action=Actions, metavar="ACTION", required=name == "lambda"
            )
    return top


def _add_command(
    within: Any, name: str, positionals: list[str], complete_files: object
) -> argparse.ArgumentParser:
    texts = help_texts.COMMANDS[name]
    parser: argparse.ArgumentParser = within.add_parser(
        name.rpartition(" ")[2],
        prog=f"dynaferry {name}",
        help=texts.summary,
        description=texts.description,
        examples=texts.examples,
        common_options=texts.common_options.split(),
        usage=" ".join(["%(prog)s", *positionals, "[options]"]),
    )
    parser.set_defaults(handler=name.replace(" ", "_"), parser=parser)
    for positional in positionals:
        plain = positional.strip("[]")
        dest = plain.partition(".")[0].partition("|")[0].lower()
        argument = parser.add_argument(
            dest,
            metavar=plain,
            nargs="?" if positional != plain else None,
            help=help_texts.POSITIONALS[plain],
        )
        argument.complete = complete_files  # type: ignore[attr-defined]
    return parser


def _add_options(parser: argparse.ArgumentParser, command: Command, title: str, group: type) -> Any:
    """Add those of the group's options that the command takes, under a title."""
    return add_group(parser, title, group, OPTIONS[command][group])


def _add_copy(copy: argparse.ArgumentParser) -> None:
    _add_options(copy, "copy", "write", Write)
    _add_options(copy, "copy", "shape, applied in this order", Shape)
    _add_options(copy, "copy", "format", Format)
    _add_options(copy, "copy", "read, from a table, a database or backups", Read)
    job = _add_options(copy, "copy", "job", Job)
    job.add_argument(
        "--verify", action="store_true", help="compare the target with the source afterwards"
    )
    _add_yes(job)
    add_output(job)
    add_group(copy, "pace", Pace)
    add_connection(copy)


def _add_verify(verify: argparse.ArgumentParser) -> None:
    _add_options(verify, "verify", "compare", Check)
    _add_options(verify, "verify", "tables of a database, as given to copy", Write)
    _add_options(verify, "verify", "shape, as given to copy", Shape)
    _add_options(verify, "verify", "format", Format)
    _add_options(verify, "verify", "read, from a table, a database or backups", Read)
    add_output(_add_options(verify, "verify", "job", Job))
    add_group(verify, "pace", Pace)
    add_connection(verify)


def _add_sync(sync: argparse.ArgumentParser) -> None:
    _add_options(sync, "sync", "follow", Follow)
    _add_options(sync, "sync", "write", Write)
    _add_options(sync, "sync", "format", Format)
    _add_options(sync, "sync", "shape, applied in this order", Shape)
    _add_options(sync, "sync", "backfill", Read)
    add_output(_add_options(sync, "sync", "job", Job))
    add_group(sync, "pace", Pace)
    add_connection(sync)


def _add_update(update: argparse.ArgumentParser) -> None:
    _add_options(update, "update", "change; --where comes first, and the rest in this order", Shape)
    _add_options(update, "update", "write", Write)
    add_output(_add_options(update, "update", "job", Job))
    _add_editing(update)


def _add_delete(delete: argparse.ArgumentParser) -> None:
    choosing = _add_options(delete, "delete", "choose", Shape)
    choosing.add_argument("--all", action="store_true", help="delete every item")
    _add_yes(choosing)
    add_output(_add_options(delete, "delete", "job", Job))
    _add_editing(delete)


def _add_editing(parser: argparse.ArgumentParser) -> None:
    _add_options(parser, "update", "read", Read)
    add_group(parser, "pace", Pace)
    add_connection(parser, sides=False)


def _add_undo(undo: argparse.ArgumentParser) -> None:
    add_output(_add_options(undo, "undo", "job", Job))
    _add_options(undo, "undo", "pace", Pace)
    add_connection(undo, sides=False)


def _add_rewind(rewind: argparse.ArgumentParser) -> None:
    _add_options(rewind, "rewind", "when", Rewind)
    _add_options(rewind, "rewind", "which", Shape)
    job = _add_options(rewind, "rewind", "job", Job)
    _add_yes(job, "rewinding")
    add_output(job)
    _add_options(rewind, "rewind", "pace", Pace)
    add_connection(rewind, sides=False)


def _add_inspect(inspect: argparse.ArgumentParser) -> None:
    add_output(_add_options(inspect, "inspect", "inspect", Inspect))
    _add_options(inspect, "inspect", "choose and convert", Shape)
    _add_options(inspect, "inspect", "format", Format)
    _add_options(inspect, "inspect", "read, from a table or a database", Read)
    _add_options(inspect, "inspect", "pace", Pace)
    add_connection(inspect, sides=False)


def _add_query(query: argparse.ArgumentParser) -> None:
    add_output(_add_options(query, "query", "shape, applied before the SQL", Shape))
    _add_options(query, "query", "format", Format)
    _add_options(query, "query", "read, from a table, a database or backups", Read)
    _add_options(query, "query", "pace", Pace)
    add_connection(query, sides=False)


def _add_changes(changes: argparse.ArgumentParser) -> None:
    _add_options(changes, "changes", "when", Period)
    _add_options(changes, "changes", "from a backup", Read)
    add_quiet(_add_options(changes, "changes", "which", Shape))
    add_connection(changes, sides=False)


def _add_yes(group: Any, doing: str = "deleting a table's items in place") -> None:
    group.add_argument("--yes", action="store_true", help=f"do not ask before {doing}")


def _add_export(export: argparse.ArgumentParser) -> None:
    _add_options(export, "export", "export", Export).add_argument(
        "--list", action="store_true", help="show the table's past exports"
    )
    _add_options(export, "export", "filter", Read)
    add_output(_add_options(export, "export", "job", Job))
    add_connection(export)


def _add_import(importing: argparse.ArgumentParser) -> None:
    _add_options(importing, "import", "import", Import)
    _add_options(importing, "import", "new table", Write)
    _add_options(importing, "import", "format", Format)
    add_output(_add_options(importing, "import", "job", Job))
    add_connection(importing, sides=False)


def _add_lambda_package(package: argparse.ArgumentParser) -> None:
    add_group(package, "output", Format, ["overwrite"])
    add_group(package, "shape, applied in this order", Shape, LAMBDA_SHAPING)


def _add_lambda_deploy(deploy: argparse.ArgumentParser) -> None:
    add_group(deploy, "stream", Follow, ["enable_stream"])
    add_group(deploy, "shape, applied in this order", Shape, LAMBDA_SHAPING)
    add_connection(deploy)


def _add_mark(mark: argparse.ArgumentParser) -> None:
    _add_options(mark, "mark", "mark", Mark)
    _add_options(mark, "mark", "read", Read)
    _add_options(mark, "mark", "pace", Pace)
    add_output(_add_options(mark, "mark", "job", Job))
    add_connection(mark, sides=False)


def _add_run(run: argparse.ArgumentParser) -> None:
    run.add_argument(
        "-D",
        dest="properties",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a Java system property, for `auth_method: properties`",
    )
    run.add_argument(
        "-c",
        "--config-diff",
        action=OneValue,
        metavar="DIFF.yml",
        help="continue from the last_record or last_path in this file, and save the new one there",
    )
    add_group(run, "write", Write, ["at_least_once"])
    _add_options(run, "run", "format of SOURCE", Format)
    add_group(run, "read, from a database", Read, ("query", "table", "order_key"))
    add_output(_add_options(run, "run", "job", Job))
    add_group(run, "pace", Pace)
    add_connection(run)


def _add_ls(ls: argparse.ArgumentParser) -> None:
    _add_json(ls)
    add_connection(ls, sides=False)


def _add_json(listing: argparse.ArgumentParser) -> None:
    listing.add_argument("--json", action="store_true", help="print the list as one JSON object")


def _add_jobs(jobs: argparse.ArgumentParser) -> None:
    jobs.add_argument(
        "--all", action="store_true", help="also list the finished jobs that have a record"
    )
    _add_json(jobs)


def _add_jobs_limit(limit: argparse.ArgumentParser) -> None:
    add_group(limit, "pace", Pace, ("max_wcu", "max_rcu"))


def _add_demo(demo: argparse.ArgumentParser) -> None:
    demo.add_argument(
        "--keep", action="store_true", help="leave the emulator running, and say how to use it"
    )
    add_group(demo, "format", Format, READING)
    add_group(demo, "shape", Shape)
    add_group(demo, "write", Write, ("key", "sort_key"))


# Each command's positional arguments, and the function that adds its options.
_COMMANDS: dict[str, tuple[str, Callable[[argparse.ArgumentParser], None] | None]] = {
    "copy": ("SOURCE TARGET", _add_copy),
    "verify": ("SOURCE OTHER", _add_verify),
    "sync": ("OLD NEW", _add_sync),
    "update": ("TABLES", _add_update),
    "delete": ("TABLES", _add_delete),
    "undo": ("LOG", _add_undo),
    "rewind": ("TABLE [BACKUP]", _add_rewind),
    "inspect": ("SOURCE", _add_inspect),
    "query": ("SOURCE SQL", _add_query),
    "changes": ("TABLE|BACKUP", _add_changes),
    "export": ("TABLE [S3URL]", _add_export),
    "import": ("S3URL TABLE", _add_import),
    "lambda": ("", None),
    "lambda package": ("OUT.zip", _add_lambda_package),
    "lambda deploy": ("OLD NEW", _add_lambda_deploy),
    "lambda remove": ("OLD NEW", add_connection),
    "mark": ("TABLE", _add_mark),
    "ls": ("[WHERE]", _add_ls),
    "run": ("JOB.yml [SOURCE]", _add_run),
    "jobs": ("", _add_jobs),
    "jobs init": ("", None),
    "jobs restore": ("", None),
    "jobs forget": ("ID", None),
    "jobs advance": ("ID", None),
    "jobs pause": ("ID", None),
    "jobs continue": ("ID", None),
    "jobs limit": ("ID", _add_jobs_limit),
    "demo": ("[FILE]", _add_demo),
}
