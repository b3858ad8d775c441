"""The command handlers. Each calls the library, prints the result and returns the exit status."""

import shlex
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any, TypeVar

import dynaferry
from dynaferry.base.errors import DynaferryError, RefusedError
from dynaferry.base.options import (
    Check,
    Connection,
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
from dynaferry.cli import json_output, multi_table, output
from dynaferry.cli.arguments import options_from
from dynaferry.cli.console import Console
from dynaferry.model.results import Comparison, Summary
from dynaferry.spec.addresses import (
    Address,
)

T = TypeVar("T")


def _groups(arguments: Namespace, *kinds: type, sides: bool = True) -> dict[str, Any]:
    """Build the library's keyword arguments, each of which is named after its option group."""
    groups: dict[str, Any] = {
        kind.__name__.lower(): options_from(arguments, kind) for kind in (Connection, *kinds)
    }
    for side in ("from", "to") if sides else ():
        groups[f"{side}_connection"] = options_from(arguments, Connection, side)
    return groups


def _show(
    arguments: Namespace,
    console: Console,
    result: T,
    in_words: Callable[[T, Console], None],
    as_json: Any,
) -> None:
    in_words(result, console)
    if arguments.json:
        console.document = as_json(result)


def _summary(arguments: Namespace, console: Console, summary: Summary) -> int:
    in_words = multi_table.show_tables if summary.tables else output.show_summary
    _show(arguments, console, summary, in_words, json_output.summary_json)
    for one in () if arguments.json else (summary, *(table.result for table in summary.tables)):
        if isinstance(one, Summary):
            output.show_statements(one, console)
    return 0 if summary.ok else 1


def _comparison(arguments: Namespace, console: Console, comparison: Comparison) -> int:
    in_words = multi_table.show_tables if comparison.tables else output.show_comparison
    _show(arguments, console, comparison, in_words, json_output.comparison_json)
    return 0 if comparison.ok else 1


def show_partial_result(arguments: Namespace, console: Console, error: DynaferryError) -> None:
    """Print the result of a job on many tables, some of which have failed."""
    if isinstance(error.result, Summary):
        _summary(arguments, console, error.result)
    elif error.result:
        _comparison(arguments, console, error.result)


def copy(arguments: Namespace, console: Console) -> int:
    groups = _groups(arguments, Format, Read, Shape, Write, Pace, Job)
    if Address.parse(arguments.target).kind == "pipe":
        console.expect_data_on_stdout()
        if arguments.json or groups["format"].athena_ddl:
            raise RefusedError(
                "The items go to stdout, so --json and --athena-ddl have nowhere to go. Write to a "
                "file.",
                code="usage",
            )
    return _summary(
        arguments,
        console,
        dynaferry.copy(
            arguments.source, arguments.target, **groups, verify=arguments.verify, reporter=console
        ),
    )


def update(arguments: Namespace, console: Console) -> int:
    groups = _groups(arguments, Read, Shape, Write, Pace, Job, sides=False)
    return _summary(
        arguments, console, dynaferry.update(arguments.tables, **groups, reporter=console)
    )


def delete(arguments: Namespace, console: Console) -> int:
    groups = _groups(arguments, Read, Shape, Pace, Job, sides=False)
    summary = dynaferry.delete(arguments.tables, all=arguments.all, **groups, reporter=console)
    return _summary(arguments, console, summary)


def undo(arguments: Namespace, console: Console) -> int:
    groups = _groups(arguments, Pace, Job, sides=False)
    return _summary(arguments, console, dynaferry.undo(arguments.log, **groups, reporter=console))


def rewind(arguments: Namespace, console: Console) -> int:
    summary = dynaferry.rewind(
        arguments.table,
        arguments.backup,
        **asdict(options_from(arguments, Rewind)),
        where=options_from(arguments, Shape).where,
        **_groups(arguments, Pace, Job, sides=False),
        reporter=console,
    )
    return _summary(arguments, console, summary)


def verify(arguments: Namespace, console: Console) -> int:
    result = dynaferry.verify(
        arguments.source,
        arguments.other,
        **_groups(arguments, Format, Read, Shape, Check, Pace, Job),
        # Here --key and --sort-key belong to `Check`.
        write=replace(options_from(arguments, Write), key=None, sort_key=None),
        reporter=console,
    )
    return _comparison(arguments, console, result)


def ls(arguments: Namespace, console: Console) -> int:
    from dynaferry.api.listing import is_folder
    from dynaferry.cli import listing

    where = "*" if arguments.where is None else arguments.where
    found: Any = dynaferry.ls(where, **_groups(arguments, sides=False), reporter=console)
    of_backups = is_folder(where)
    if arguments.json:
        document = listing.backups_json(found) if of_backups else listing.tables_json(found)
        console.document = document
    else:
        (listing.show_backups if of_backups else listing.show_tables)(found, console)
    return 0 if of_backups or not any(table.error for table in found) else 1


def inspect(arguments: Namespace, console: Console) -> int:
    from dynaferry.cli.inspection import inspection_json, show_inspection

    groups = _groups(arguments, Format, Read, Shape, Pace, sides=False)
    found = dynaferry.inspect(
        arguments.source, options=options_from(arguments, Inspect), **groups, reporter=console
    )
    if arguments.json:
        console.document = inspection_json(found)
    else:
        show_inspection(found, console)
    return 0 if found.ok else 1


def query(arguments: Namespace, console: Console) -> int:
    from dynaferry.api.queries import answering
    from dynaferry.cli.answers import answer_json, show_answer

    groups = _groups(arguments, Format, Read, Shape, Pace, sides=False)
    with answering(arguments.source, arguments.sql, console, **groups) as (rows, summary):
        output.show_summary_details(summary, console)
        if arguments.json:
            console.document = json_output.summary_json(summary) | answer_json(rows)
        else:
            show_answer(rows, console)
    return 0


def changes(arguments: Namespace, console: Console) -> int:
    from dynaferry.api.reading.stream import blocks_of
    from dynaferry.cli.changes import show_changes

    console.expect_data_on_stdout()
    found = dynaferry.changes(
        arguments.table,
        **asdict(options_from(arguments, Period)),
        where=options_from(arguments, Shape).where,
        **_groups(arguments, Read, sides=False),
        reporter=console,
    )
    with closing(blocks_of(found.stream)) as blocks:
        show_changes(blocks, console)
    return 0


def sync(arguments: Namespace, console: Console) -> int:
    result = dynaferry.sync(
        arguments.old,
        arguments.new,
        **_groups(arguments, Follow, Format, Read, Shape, Write, Pace, Job),
        reporter=console,
    )
    _show(arguments, console, result, output.show_cutover, json_output.cutover_json)
    return 0 if (result.backfill.ok if result.backfill else result.safe) else 1


def export(arguments: Namespace, console: Console) -> int:
    groups = _groups(arguments, Read, Job)
    if arguments.list:
        exports = dynaferry.list_exports(
            arguments.table, connection=groups["connection"].overlaid(groups["from_connection"])
        )
    elif arguments.s3url is None:
        raise RefusedError(
            "Say where the export goes, as s3://BUCKET/PREFIX, or give --list.", code="usage"
        )
    else:
        exports = dynaferry.export(
            arguments.table,
            arguments.s3url,
            options=options_from(arguments, Export),
            **groups,
            reporter=console,
        )
    if arguments.json:
        console.document = json_output.exports_json(exports)
    else:
        output.show_exports(exports, console, listing=arguments.list)
    return 0


def import_(arguments: Namespace, console: Console) -> int:
    groups = _groups(arguments, Format, Write, Job, sides=False)
    result = dynaferry.import_from_s3(
        arguments.s3url,
        arguments.table,
        options=options_from(arguments, Import),
        **groups,
        reporter=console,
    )
    _show(arguments, console, result, output.show_import, asdict)
    return 0 if result.ok else 1


def lambda_package(arguments: Namespace, console: Console) -> int:
    overwrite = options_from(arguments, Format).overwrite
    for path in dynaferry.package_lambda(
        arguments.out, shape=options_from(arguments, Shape), overwrite=overwrite
    ):
        console.result(str(path))
    return 0


def lambda_deploy(arguments: Namespace, console: Console) -> int:
    enable = options_from(arguments, Follow).enable_stream
    dynaferry.deploy_lambda(
        arguments.old,
        arguments.new,
        **_groups(arguments, Shape),
        enable_stream=enable,
        reporter=console,
    )
    return 0


def lambda_remove(arguments: Namespace, console: Console) -> int:
    return (
        1
        if dynaferry.remove_lambda(
            arguments.old, arguments.new, **_groups(arguments), reporter=console
        )
        else 0
    )


def mark(arguments: Namespace, console: Console) -> int:
    groups = _groups(arguments, Read, Pace, Job, sides=False)
    return _summary(
        arguments,
        console,
        dynaferry.mark(
            arguments.table,
            **asdict(options_from(arguments, Mark)),
            **groups,
            reporter=console,
        ),
    )


def run(arguments: Namespace, console: Console) -> int:
    groups = _groups(arguments, Format, Read, Pace, Job)
    if arguments.config_diff == "":
        raise RefusedError(
            "--config-diff has an empty value. Name a file, or leave it out.", code="usage"
        )
    groups["at_least_once"] = options_from(arguments, Write).at_least_once
    return _summary(
        arguments,
        console,
        dynaferry.run(
            arguments.job,
            arguments.source,
            properties=arguments.properties,
            config_diff=arguments.config_diff,
            **groups,
            reporter=console,
        ),
    )


def jobs(arguments: Namespace, console: Console) -> int:
    found = dynaferry.jobs(all=arguments.all, **_state(arguments))
    if arguments.json:
        document = asdict(found)
        if not found.positions:
            del document["positions"]
        if not arguments.all:
            del document["finished"]
        console.document = document
        return 0
    for finished in found.finished:
        console.result(output.finished_line(finished))
    for job in found.jobs:
        console.result(console.prepared(output.job_line(job)))
    for pending in found.owed:
        console.result(
            f"{pending['text']}: "
            + (
                "its job is still running."
                if pending["running"]
                else console.prepared("run `dynaferry jobs restore`.")
            )
        )
    for position in found.positions:
        console.result(console.prepared(output.position_line(position)))
    if not found.jobs and not found.owed:
        console.note("No job is unfinished, and no capacity is still raised.")
    return 0


def _state(arguments: Namespace) -> dict[str, Any]:
    return {
        "state": options_from(arguments, Job).state,
        "connection": options_from(arguments, Connection),
    }


def jobs_init(arguments: Namespace, console: Console) -> int:
    console.note(f"{dynaferry.init_state(**_state(arguments))} is now known to outlive each run.")
    return 0


def jobs_restore(arguments: Namespace, console: Console) -> int:
    if not dynaferry.restore_capacity(**_state(arguments), reporter=console):
        console.note("No job that has ended has left capacity raised.")
    return 0


def jobs_forget(arguments: Namespace, console: Console) -> int:
    dynaferry.forget_job(arguments.id, **_state(arguments), reporter=console)
    console.note("The job is forgotten. What it wrote stays.")
    return 0


def jobs_advance(arguments: Namespace, console: Console) -> int:
    dynaferry.advance_position(arguments.id, **_state(arguments))
    console.note("The next run starts where the last one ended.")
    return 0


def jobs_pause(arguments: Namespace, console: Console) -> int:
    dynaferry.steer_job(arguments.id, paused=True, **_state(arguments))
    console.note(f"Pausing. To go on, run `dynaferry jobs continue {shlex.quote(arguments.id)}`.")
    return 0


def jobs_continue(arguments: Namespace, console: Console) -> int:
    dynaferry.steer_job(arguments.id, paused=False, **_state(arguments))
    console.note("Continuing.")
    return 0


def jobs_limit(arguments: Namespace, console: Console) -> int:
    pace = options_from(arguments, Pace)
    dynaferry.steer_job(
        arguments.id, max_wcu=pace.max_wcu, max_rcu=pace.max_rcu, **_state(arguments)
    )
    console.note("The new limits were sent. The job's own output says which now apply.")
    return 0


def demo(arguments: Namespace, console: Console) -> int:
    from dynaferry.cli.demo import tour

    format, shape, write = (
        options_from(arguments, Format),
        options_from(arguments, Shape),
        options_from(arguments, Write),
    )
    return tour.demo(arguments.file, arguments.keep, format, shape, write, console)
