"""The text of `--help` and `--help-all`, apart from each option's own help."""

from typing import NamedTuple


class CommandHelp(NamedTuple):
    """The help of one command."""

    # The command's line in the list of commands.
    summary: str
    description: str
    # The arguments of each example. `--help` shows the first three.
    examples: list[str]
    # The options that `--help` shows, for a command that has too many for one screen.
    common_options: str = ""


DESCRIPTION = "Move data into, out of and between DynamoDB tables: exact, resumable and fast."

EPILOG = """\
examples:
  dynaferry demo
  dynaferry copy users.csv ddb://users --create --key id
  dynaferry copy ddb://users backup/

exit status:
  0 complete   1 complete, with rejects or differences
  2 refused before any write   3 stopped part-way   130 interrupted"""

POSITIONALS = {
    "SOURCE": "ddb://NAME, a table ARN, a file, folder or glob, s3://..., a database URL, "
    "iceberg://CATALOG/NAMESPACE.TABLE, or - for stdin",
    "TARGET": (
        "ddb://NAME, a table ARN, a file, a backup folder ending in /, s3://..., a database URL, "
        "iceberg://CATALOG/NAMESPACE.TABLE, or - for stdout"
    ),
    "OTHER": "a table's name or ARN, or a file, folder, glob or s3://...",
    "TABLE": "a table's name or ARN",
    "BACKUP": "the folder or s3://... of a continuous backup (default: the table's stream)",
    "TABLE|BACKUP": "a table's name or ARN, or the folder or s3://... of a continuous backup",
    "TABLES": "a table's name or ARN, or a pattern such as 'prod-*'",
    "SQL": "a SELECT in DuckDB's SQL, in which the source has its own name, or the name items",
    "OLD": "the source table's name or ARN, or for sync a continuous backup's folder ending in /",
    "NEW": "the target table's name or ARN, or for sync a folder ending in /",
    "S3URL": "s3://BUCKET/PREFIX",
    "OUT.zip": "the bundle to write; its CloudFormation template goes beside it",
    "JOB.yml": "a job for embulk-output-dynamodb; .yml.liquid is a Liquid template",
    "WHERE": "a pattern of table names, such as 'prod-*', or a folder or s3://... of backups",
    "LOG": "the file that a job wrote with --undo-log",
    "ID": "an id from `dynaferry jobs`, the start of one, or a --job-id",
    "FILE": "a local file to load; its first column is the key unless --key names one",
}

_IMPORT = """\
Have DynamoDB load objects from S3: into a new table, or with --bulk-put into one that exists.
It uses no write capacity, but the service does the work, so it does not keep these promises:
  exact      every CSV column but the key becomes text; items cannot be edited
  accounted  there is no rejects file, and one unreadable line can drop the
             rest of its object
  ordered    of two items with one key, either may win; bulk put may apply a
             write twice
  resumable  --resume only waits again; a failed load leaves a partly filled
             table"""

COMMANDS = {
    "copy": CommandHelp(
        summary="move items from any source to any target",
        description="Move items from any source to any target. Bad records go to a rejects "
        "file, and the rest are written. With a * in the source, it moves each "
        "table that matches.",
        examples=[
            "users.csv ddb://users --create --key id --type age:N",
            "ddb://users backup/",
            "backup/ ddb://restored --create",
            "ddb://users users.parquet",
            "ddb://users ddb://users --from-profile prod --to-profile staging",
            "'ddb://prod-*' 'ddb://staging-*' --create --mask email",
            "'ddb://prod-*' s3://backups/nightly/ --keep 14",
            "s3://backups/nightly/ 'ddb://restored-*' --create --at 2026-12-24",
            "postgresql://app@db/shop ddb://orders --table orders --order-key id",
            "ddb://orders postgresql://app@db/shop --create",
            "ddb://shop iceberg://glue/lake.shop --create --location s3://lake/shop/",
        ],
        common_options="--create --key --sort-key --type --where --overwrite --dry-run --resume "
        "--verify --max-wcu --state --region --profile",
    ),
    "verify": CommandHelp(
        summary="compare a source with a target, and repair the target",
        description="Compare tables, databases, Iceberg tables, backups or files. If the copy had "
        "options that shape or place items, such as --type, --set or --entity, give them "
        "here too.",
        examples=[
            "users.csv users --type age:N",
            "ddb://old ddb://new --diff differences.jsonl",
            "backup/ users --repair",
            "ddb://shop postgresql://host/reports --to-table shop",
            "monday.jsonl tuesday.parquet --key id",
        ],
        common_options="--key --one-way --ignore --diff --repair --type --json --max-rcu --state "
        "--region --profile",
    ),
    "sync": CommandHelp(
        summary="follow a live table into a table, a database, a lake or a backup",
        description="Copy a live table and keep following its changes. Once writes have stopped, "
        "add --cutover: it exits 0 only when it is safe to switch. A target folder "
        "keeps a continuous backup, which can be restored to any second, and which other "
        "tables and databases can follow.",
        examples=[
            "old new --create --enable-stream",
            "old new --cutover",
            "shop s3://backups/shop/ --enable-stream --keep-days 35",
            "s3://backups/shop/ replica --create",
            'shop "$DATABASE_URL" --create --enable-stream --verify',
            "shop iceberg://glue/lake.shop --enable-stream --commit-every 60",
            "old new --enable-stream --reversible",
            "old new --rollback",
            "users app --set 'pk=USER#{id}' --set sk=PROFILE",
        ],
        common_options="--enable-stream --verify --cutover --reversible --rollback --create --set "
        "--keep-days --max-wcu --state --region --profile",
    ),
    "update": CommandHelp(
        summary="change a live table's items in place",
        description="Change the items of a table while it is in use. Only what differs is "
        "written, and no other write is undone.",
        examples=[
            "orders --where \"status = 'OPEN'\" --set 'gsi1pk=STATUS#{status}'",
            "orders --rename addr=address --drop legacy --dry-run",
            "orders --transform fix.py:reprice --undo-log reprice.undo",
        ],
        common_options="--where --set --rename --drop --transform --dry-run --resume --undo-log "
        "--max-wcu --state --region --profile",
    ),
    "delete": CommandHelp(
        summary="delete the items that match",
        description="Delete the items that match. An item is kept if it has stopped matching "
        "since it was read.",
        examples=[
            "orders --where \"pk = 'TENANT#acme'\" --undo-log acme.undo",
            "orders --where 'expires < 1700000000' --max-deletes 5%",
            "scratch --all --yes",
        ],
        common_options="--where --all --yes --dry-run --resume --undo-log --max-deletes --max-wcu "
        "--state --region --profile",
    ),
    "undo": CommandHelp(
        summary="put back what a job changed",
        description="Put back the items in an undo log, and remove those that its job created. "
        "An item that something else has written since is left as it is, and listed "
        "as a conflict.",
        examples=["reprice.undo --dry-run", "reprice.undo"],
        common_options="--dry-run --resume --max-deletes --json --max-wcu --state --region "
        "--profile",
    ),
    "rewind": CommandHelp(
        summary="put a live table's items back as they were at a time",
        description="Reverse the changes after --at, from the table's stream or a continuous "
        "backup. An item that has been written since --until is left as it is, and "
        "listed as a conflict.",
        examples=[
            "shop --at 14:02Z --until 14:20Z --where \"tenant = 'acme'\" --dry-run",
            "shop --at 10m --undo-log rewind.undo",
            "shop s3://backups/shop/ --at 2026-12-20T09:00:00",
        ],
        common_options="--at --until --where --dry-run --undo-log --yes --resume --max-wcu --state "
        "--region --profile",
    ),
    "inspect": CommandHelp(
        summary="show what a source holds: entities, types, sizes",
        description="Show a source's entities, attributes, item sizes, hottest keys, indexes "
        "and likely problems. It reads a sample unless you give --all, and writes "
        "nothing.",
        examples=[
            "ddb://orders",
            "ddb://orders --all --json",
            "orders.jsonl --key pk --sort-key sk",
        ],
        common_options="--all --sample --key --sort-key --json --where --region --profile",
    ),
    "query": CommandHelp(
        summary="run SQL over a table, an export or files",
        description="Run a SELECT in DuckDB over a source's items. It reads all of them, unless "
        "--where narrows that. It prints a table on a terminal, and otherwise CSV.",
        examples=[
            "orders 'SELECT status, count(*) FROM orders GROUP BY 1'",
            "backup/ 'SELECT sum(total) FROM items' --json",
            "orders 'SELECT * FROM items' --where \"pk = 'USER#7'\"",
        ],
        common_options="--where --index --type --max-rcu --json --region --profile",
    ),
    "changes": CommandHelp(
        summary="show what has changed in a table, and when",
        description="Show the changes in a table's stream or in its continuous backup. A terminal "
        "gets each change's time, key and attributes. A file or a pipe gets JSON lines "
        "that copy can replay.",
        examples=[
            "orders --since 10m",
            "orders --where \"tenant = 'acme'\" --follow",
            "s3://backups/shop/ --where \"pk = 'USER#7'\"",
            "orders --since 2h --until 1h > changes.jsonl",
        ],
        common_options="--since --until --follow --where --quiet --region --profile",
    ),
    "export": CommandHelp(
        summary="run DynamoDB's Export to S3 (no read capacity)",
        description="Have DynamoDB export a table to S3, and wait for it. Times are ISO 8601, "
        "in UTC unless they have a zone.",
        examples=[
            "users s3://backups/users --enable-pitr",
            "users s3://backups/users --since last",
            "users --list",
        ],
        common_options="--at --since --enable-pitr --no-wait --list --resume --state --json "
        "--region --profile",
    ),
    "import": CommandHelp(
        summary="run DynamoDB's Import from S3",
        description=_IMPORT,
        examples=["s3://backups/users restored --key id", "s3://backups/users users --bulk-put"],
        common_options="--bulk-put --key --sort-key --like --from-format --resume --state --region "
        "--profile",
    ),
    "lambda": CommandHelp(
        summary="follow a table's stream with a Lambda function",
        description="Migrate with a Lambda function instead of a running `sync`.",
        examples=["deploy old new --enable-stream", "remove old new"],
    ),
    "lambda package": CommandHelp(
        summary="write the bundle and a CloudFormation template",
        description="Write the function's bundle, and a CloudFormation template beside it.",
        examples=["follower.zip"],
        common_options="--overwrite --where --set --rename --drop --transform",
    ),
    "lambda deploy": CommandHelp(
        summary="set up the function",
        description="Set up the function, its role, its trigger and a queue for failures. Then "
        "run `dynaferry mark OLD`.",
        examples=["old new --enable-stream"],
        common_options="--enable-stream --where --set --rename --drop --transform --region "
        "--profile",
    ),
    "lambda remove": CommandHelp(
        summary="remove the function",
        description="Remove what `lambda deploy` set up.",
        examples=["old new"],
        common_options="--region --profile --from-region --from-profile --to-region --to-profile",
    ),
    "mark": CommandHelp(
        summary="push existing items through the stream",
        description="Set one attribute on each item, so that it passes through the stream. "
        "Nothing else in it changes.",
        examples=["old", "old --clear"],
        common_options="--attribute --clear --max-wcu --max-rcu --resume --state --region "
        "--profile",
    ),
    "ls": CommandHelp(
        summary="list tables, or the backups under a folder",
        description="List tables with their keys, size and billing, or the backups and exports "
        "under a folder. DynamoDB updates a table's size about every six hours.",
        examples=["", "'prod-*'", "s3://backups/nightly/ --json"],
    ),
    "run": CommandHelp(
        summary="run an Embulk job file",
        description="Run a job written for embulk-output-dynamodb. SOURCE takes the place of "
        "its `in:`.",
        examples=["job.yml", "job.yml.liquid rows.csv --resume"],
        common_options="-D --config-diff --dry-run --resume --json --state --max-wcu --region "
        "--profile",
    ),
    "jobs": CommandHelp(
        summary="list and control unfinished jobs",
        description="List unfinished jobs, raised capacity and incremental loads, or control a "
        "running job.",
        examples=["", "--state s3://ops/dynaferry/", "limit 3f2a --max-wcu 500", "restore"],
    ),
    "jobs init": CommandHelp(
        summary="declare that the state folder outlives each run",
        description="Declare that the state folder outlives each run, so that --resume, "
        "--job-id and runs in containers may start jobs that are not safe to "
        "repeat. Run it once, by hand: in a script that is retried on a new disk, "
        "it would declare what is not true.",
        examples=[""],
    ),
    "jobs restore": CommandHelp(
        summary="put back capacity that a killed job left raised",
        description="Put back capacity that killed jobs left raised.",
        examples=[""],
    ),
    "jobs forget": CommandHelp(
        summary="remove a job's state or an incremental position",
        description="Remove a job's state or record, or an incremental load's position. The "
        "data that the job wrote stays.",
        examples=["3f2a"],
    ),
    "jobs advance": CommandHelp(
        summary="move an incremental load past a run with rejects",
        description="Move an incremental load's position to the end of its last run, which had "
        "rejects.",
        examples=["3f2a"],
    ),
    "jobs pause": CommandHelp(
        summary="pause a running job",
        description="Pause a running job's reads and writes.",
        examples=["3f2a"],
    ),
    "jobs continue": CommandHelp(
        summary="continue a paused job",
        description="Continue a paused job.",
        examples=["3f2a"],
    ),
    "jobs limit": CommandHelp(
        summary="give a running job new limits",
        description="Change the read and write limits of a running job.",
        examples=["3f2a --max-wcu 800"],
    ),
    "demo": CommandHelp(
        summary="try it on a local emulator, with no AWS account",
        description="Load a file, edit it and migrate it live, on an emulator. Your AWS "
        "credentials are never read. Without the extra 'demo', the first run "
        "installs the emulator with pip, in your cache folder.",
        examples=["", "users.csv --key id --keep"],
        common_options="--keep --key --sort-key --type --where --set",
    ),
}
