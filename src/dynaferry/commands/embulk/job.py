"""An Embulk job file, as the parts of a `JobSpec`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection, Pace, Shape, Write
from dynaferry.commands.embulk.filtered import FilteredInput
from dynaferry.commands.embulk.filters import Filter, RemoveColumns, Rename, read_filters
from dynaferry.commands.embulk.inputs import Input
from dynaferry.commands.embulk.job_file import choice, plugin_type, read_job, section
from dynaferry.commands.embulk.parsers import PARSERS, Parser
from dynaferry.commands.embulk.problems import gathered_problems, reporting_errors
from dynaferry.commands.embulk.source_override import SourceOverride
from dynaferry.commands.embulk.translation import Out, shape_of
from dynaferry.spec.addresses import refuse_connection_string


@dataclass(frozen=True, kw_only=True)
class EmbulkJob:
    """The settings that a job file asks for. `connection` is the connection to the target."""

    source: Any
    target: str
    connection: Connection
    shape: Shape
    write: Write
    pace: Pace
    stops_on_invalid_record: bool


def read_embulk_job(path: Path, source: Any, properties: Sequence[str]) -> EmbulkJob:
    """Read and check a job file. If `source` is given, it replaces the file's `in:`."""
    document = read_job(path, with_input=source is None)
    given = document.get("in")
    settings = given.get("parser") if isinstance(given, dict) else None
    is_known = isinstance(settings, dict) and str(settings.get("type")) in PARSERS
    filters: list[Filter] = []
    parser = None
    with gathered_problems() as problems:
        for name in document:
            with reporting_errors():
                choice(name, ("in", "out", "filters", "exec"), "The section")
        with reporting_errors():
            filters = read_filters(document.get("filters") or [])
        # A `Shape` can do these two filters itself, unless they are mixed with other filters.
        simple = [filter for filter in filters if isinstance(filter, Rename | RemoveColumns)]
        shape, lenient = shape_of(simple if simple == filters else [])
        if is_known:
            with reporting_errors():
                parser = Parser(settings, is_override=source is not None)
        with reporting_errors():
            plugin_type(document.get("out"), ("dynamodb",), "The output plugin")
            out = section(Out, document.get("out"), "out")
            with reporting_errors():
                connection = out.connection(properties)
            write, pace = out.write(), out.pace()
        others = len(problems)
        if source is None:
            with reporting_errors():
                if given is None:
                    raise DynaferryError("There is no `in:`. Add one.")
                source = Input.of(given, properties, lenient)
            if settings is not None and not is_known:
                with reporting_errors():
                    plugin_type(settings, PARSERS, "The parser")
        elif settings or lenient or simple != filters:
            refuse_connection_string(source)
            override = str(source) if isinstance(source, Path) else source
            source = SourceOverride(
                override, parser, lenient, skips_parser=bool(settings) and not is_known
            )
    if problems:
        raise _refusal(path, problems, about_input=len(problems) > others)
    if simple != filters:
        types = {column.name: column.type for column in parser.columns} if parser else {}
        source = FilteredInput(source, filters, types)
    steps = [*filters, parser.options] if parser else filters
    return EmbulkJob(
        source=source,
        target=f"ddb://{out.table}",
        connection=connection,
        shape=shape,
        write=write,
        pace=pace,
        stops_on_invalid_record=any(getattr(s, "stop_on_invalid_record", False) for s in steps),
    )


def _refusal(path: Path, problems: Sequence[str], about_input: bool) -> DynaferryError:
    if len(problems) == 1:
        text = f"{path}: {problems[0]}"
    else:
        numbered = (f"({number}) {problem}" for number, problem in enumerate(problems, 1))
        text = f"{path} has {len(problems)} problems. {' '.join(numbered)}"
    if about_input:
        text += (
            f" A SOURCE can replace `in:`, as in `dynaferry run {path} SOURCE`. It is any "
            "file, table or database URL that `dynaferry copy` reads."
        )
    return DynaferryError(text)
