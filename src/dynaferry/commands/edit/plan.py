"""The plan of a job that edits a table in place."""

import re
from dataclasses import replace

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.base.options import Shape, Write
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.conditions import check_conditions
from dynaferry.engine.checks.masks import check_masks
from dynaferry.engine.checks.names import check_columns, require_column, source_names
from dynaferry.engine.checks.witnesses import read_on_for
from dynaferry.engine.encoding.plan import Plan, refuse_part_of_a_map
from dynaferry.model.edits import KEY_CHANGE, Edit, Editor
from dynaferry.model.keys import KeySchema
from dynaferry.model.server_filter import ServerFilter
from dynaferry.model.shaper import Shaper, without_empty
from dynaferry.model.spellings import is_misspelling
from dynaferry.model.updates import UpdateExpression
from dynaferry.model.write_mode import Mode


def make_edit_plan(
    info: SourceInfo,
    shape: Shape,
    write: Write,
    keys: KeySchema,
    filter: ServerFilter | None,
    reporter: Reporter,
    *,
    whole: bool,
) -> Plan:
    shaper = Shaper(shape, keys)
    update = None
    if write.update_expression is not None:
        names = shaper.attributes_from(source_names(info))
        update = UpdateExpression.parse(write.update_expression, names, shaper.time_to_live)
        for column in () if shaper.transform else update.columns.values():
            require_column(info, "--update-expression", column, names, reporter)
    edit = Edit(
        deletes=write.mode == "delete", update=update, merges=write.mode == "merge", whole=whole
    )
    editor = Editor(shape, keys, edit)
    _refuse_key_change(info, editor, keys, update)
    _refuse_paths(info, shaper, edit)
    check_masks(info, shaper, None, reporter)
    mode = Mode(
        name="edit",
        update=update,
        exactly_once=not editor.repeatable and not write.at_least_once,
        batch_size=write.batch_size,
    )
    return Plan(
        shape=shape,
        keys=keys,
        mode=mode,
        ordered=False,
        edit=edit,
        filter=filter,
    )


def check_items(info: SourceInfo, reporter: Reporter, plan: Plan) -> None:
    """Check the shape against the items. A resumed job skips this, as some are edited already."""
    _check_names(info, Shaper(plan.shape, plan.keys), reporter)
    deletes = plan.edit is not None and plan.edit.deletes
    choosing = Shape(where=plan.shape.where, lists=plan.shape.lists)
    check_conditions(info, Shaper(choosing, None), reporter, deletes)


def _refuse_paths(info: SourceInfo, shaper: Shaper, edit: Edit) -> None:
    """Refuse nested paths that would be taken for a top-level name, or that would cut a map."""
    shape, names = shaper.shape, source_names(info)
    placed = [*shape.set, *shape.rename.values(), *shape.drop, *shape.select, *shape.mask]
    moved = [*shape.rename, *shape.types.keys() - shape.set.keys()]
    nested = [path for path in (*placed, *shape.types) if re.search(r"\[[0-9]+\]", path)]
    nested += [path for path in shape.rename if re.split(r"[.[]", path)[0] in names]
    for path in nested:
        if path not in names:
            raise DynaferryError(
                f"{quoted(path)} is inside a list or a map, where this option does not reach. Use "
                "--update-expression, as in 'SET m.b = m.a REMOVE m.a, l[0]', or a --transform."
            )
    if edit.merges and not edit.update:
        refuse_part_of_a_map(info, Shaper(replace(shape, drop=()), shaper.keys))
    tests = list(shaper.where.tests()) if shaper.where else []
    type_tested = {str(test.operands[0]) for test in tests if test.name == "attribute_type"}
    for name in (one.name for test in tests if test.name != "is missing" for one in test.paths()):
        if name in moved and name in shape.types and name not in type_tested:
            raise DynaferryError(
                f"--where sees {quoted(name)} as it is stored, and not as --type makes it. "
                f"Convert it in a job of its own, or test attribute_type({name}, 'S')."
            )


def _refuse_key_change(
    info: SourceInfo, editor: Editor, keys: KeySchema, update: UpdateExpression | None
) -> None:
    shaper = editor.shaper
    advice = (
        "An item's key cannot change in place. To move the items to a table with another key, "
        "use `dynaferry sync`."
    )
    for key in keys.primary:
        recast = shaper.shape.types.get(key.name, key.type).upper() != key.type
        moved = (key.name,) in shaper.sets or shaper.columns_behind(key.name) != (key.name,)
        if recast or moved or shaper.masks([key.name]) or (update and key.name in update.updated):
            raise DynaferryError(
                f"This would change {quoted(key.name)}, a key of {info.name}. {advice}"
            )
        if not shaper.keeps(key.name):
            raise DynaferryError(
                f"--select or --drop leaves out {quoted(key.name)}, a key of {info.name}. Keep it."
            )
    for cells in info.evidence.samples[0].cells() if shaper.transform else ():
        try:
            editor.change(without_empty(cells))
        except BadRecordError as error:
            if str(error) == KEY_CHANGE:
                raise DynaferryError(
                    f"The transform changes or leaves out the key. {advice}"
                ) from None


def _check_names(info: SourceInfo, shaper: Shaper, reporter: Reporter) -> None:
    """Check the names in the shape.

    An attribute that is to be renamed or dropped may be gone already, as when a finished job is run
    again.
    """
    shape, names = shaper.shape, source_names(info)
    for old, (new, *_) in shaper.renames.items():
        near = [name for name in names if is_misspelling(old, name) and name != new]
        if near and old not in names:
            read_on_for(info, old)
            raise DynaferryError(
                f"--rename names {quoted(old)}, which no item of {info.name} has. "
                f"Did you mean {quoted(near[0])}? If not, use a --transform."
            )
    # The names that are only read or converted may be missing from every item.
    known = replace(
        info,
        evidence=replace(info.evidence, fully_sampled=False, surveyed=info.evidence.fully_known),
    )
    unseen = check_columns(known, shaper, reporter, optional=("--drop", "--select"))
    for path in shape.select if any(batch.count for batch in info.evidence.batches) else ():
        if path in unseen:
            raise DynaferryError(
                f"--select names {quoted(path)}, which no item of {info.name} has, and all that "
                "it does not name is erased. Correct it, or use --drop."
            )
