"""`dynaferry lambda`: the stream follower as a Lambda function."""

import json
import os
import time
from functools import partial
from pathlib import Path

from dynaferry.aws.keyring import Keyring
from dynaferry.aws.session import Session
from dynaferry.aws.storage.local import LocalStore
from dynaferry.base.errors import DynaferryError, StoppedError, before_writing
from dynaferry.base.forks import library_call
from dynaferry.base.options import Connection, Pace, Read, Shape
from dynaferry.base.reporting import Reporter
from dynaferry.commands.lambda_sync.bundle import bundle, shape_setting
from dynaferry.commands.lambda_sync.deployment import Deployment, FunctionSpec
from dynaferry.commands.lambda_sync.template import template
from dynaferry.commands.sync import checks
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.dynamodb.streams.settings import ensure_stream, view_type
from dynaferry.connectors.files.sink import refuse_existing
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.plan import check_live_table
from dynaferry.model.shaper import Shaper
from dynaferry.runtime.runtime import Runtime, with_runtime
from dynaferry.spec.addresses import (
    table_address,
)
from dynaferry.spec.job import loaded_shape
from dynaferry.spec.values import check_path


@library_call()
def package_lambda(
    path: str | os.PathLike[str], *, shape: Shape = Shape(), overwrite: bool = False
) -> tuple[Path, Path]:
    """Write the function's zip file and its CloudFormation template. Returns both paths."""
    with before_writing():
        check_path("The zip file", path)
        shape, store, path = _stream_shape(shape), LocalStore(), Path(path)
        described = json.dumps(template(path.name, shape_setting(shape)), indent=2) + "\n"
        files = {path: bundle(shape), path.with_suffix(".template.json"): described.encode()}
        for file in files:
            refuse_existing(store, str(file), overwrite)
        for file, content in files.items():
            with store.create(str(file), "lambda", overwrite) as stream:
                stream.write(content)
        first, second = files
        return first, second


@library_call()
def deploy_lambda(
    source: str,
    target: str,
    *,
    connection: Connection = Connection(),
    from_connection: Connection | None = None,
    to_connection: Connection | None = None,
    shape: Shape = Shape(),
    enable_stream: bool = False,
    reporter: Reporter = Reporter(),
) -> str:
    """Set up a function beside `source` that applies its stream to `target`. Returns its name."""

    async def prepare(runtime: Runtime) -> tuple[Deployment, FunctionSpec]:
        loaded = _stream_shape(shape)
        setting = shape_setting(loaded)
        old = await runtime.table(table_address(source, connection.overlaid(from_connection)))
        new = await runtime.table(table_address(target, connection.overlaid(to_connection)))
        scan = TableSource(old, Read(), reporter)
        await scan.take_sample()
        await Survey(scan, Pace(), reporter).check(loaded, partial(check_live_table, shape=loaded))
        plan = checks.plan_migration(scan.info, new, loaded, enable_stream, reporter)
        checks.check_separators(scan.info, plan)
        role = to_connection.role_arn if to_connection else None
        other_account = old.arn.split(":")[4] != new.arn.split(":")[4]
        if other_account and not role and new.reference != new.arn:
            raise DynaferryError(
                f"{new} is in another account. Give --to-role-arn for the function to assume, "
                "or name the table by its ARN if its resource policy lets the function in."
            )
        for table in (old, new):
            if key := table.description.get("SSEDescription", {}).get("KMSMasterKeyArn"):
                user = role if role and table is new else "the function's role"
                reporter.note(
                    f"{table} is encrypted with {key}. If you manage that key, its policy must "
                    f"let {user} use kms:Decrypt."
                )
        spec = FunctionSpec(
            bundle=bundle(loaded),
            shape=setting,
            stream_arn=await ensure_stream(old, reporter),
            reads_source="NEW" not in (view_type(old) or ""),
            not_before=int(time.time() - checks.REPLAY_MARGIN_SECONDS),
            target_arn=new.arn,
            target_table=new.reference,
            target_region=new.client.region,
            target_role_arn=role,
            target_endpoint_url=new.address.connection.endpoint_url,
        )
        return Deployment(old.client.session, old.name, new.name, new.client.region), spec

    with before_writing():
        deployment, spec = with_runtime(prepare)
    try:
        # This runs on the caller's thread, so that Ctrl-C need not wait for the stack.
        queue = deployment.deploy(spec, reporter)
    except DynaferryError as error:
        raise StoppedError(
            f"{error} Part of it may be set up: run this again, or `dynaferry lambda remove`."
        ) from error
    old_name = table_address(source, connection).name
    new_name = table_address(target, connection).name
    reporter.note(
        f"{deployment.name} now applies the changes of ddb://{old_name} to ddb://{new_name}. "
        f"Batches that it gives up on go to {queue}."
    )
    reporter.note(f"Push the existing items through with: dynaferry mark {old_name}")
    return deployment.name


@library_call()
def remove_lambda(
    source: str,
    target: str,
    *,
    connection: Connection = Connection(),
    from_connection: Connection | None = None,
    to_connection: Connection | None = None,
    reporter: Reporter = Reporter(),
) -> int:
    """Take down what `deploy_lambda` set up. Returns how many batches it had given up on."""
    with before_writing():
        old = table_address(source, connection.overlaid(from_connection))
        new = table_address(target, connection.overlaid(to_connection))
        keyring = Keyring(reporter)
        region = Session(new.connection, keyring).client("dynamodb").meta.region_name
        deployment = Deployment(Session(old.connection, keyring), old.name, new.name, region)
    try:
        found, failures = deployment.remove()
    except DynaferryError as error:
        raise StoppedError(f"{error} Part of it may be left: run this again.") from error
    reporter.note(
        f"Removed {deployment.name}. The stream and the logs stay."
        if found
        else f"{deployment.name} is not deployed."
    )
    if failures:
        reporter.note(
            f"The function gave up on {failures:,} batches, so its queue is kept. Run `dynaferry "
            "verify --repair`."
        )
    return failures


def _stream_shape(shape: Shape) -> Shape:
    if shape.delete_where is not None:
        raise DynaferryError(
            "The Lambda function does not take --delete-where. Give --where with the opposite "
            "condition: an item that stops matching it is deleted."
        )
    loaded = loaded_shape(shape)
    if Shaper(loaded, None).file_tests:
        raise DynaferryError(
            "The Lambda function cannot read the file of an IN @FILE. Write the values in --where, "
            "or use `dynaferry sync`."
        )
    return loaded
