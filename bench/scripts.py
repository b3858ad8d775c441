"""The scripts that people use today. Run as `python bench/scripts.py NAME ARGUMENT`."""

import csv
import gzip
import json
import os
import sys
from pathlib import Path

import boto3


def table(name):
    return boto3.resource("dynamodb").Table(name)


def load_csv(path):
    with Path(path).open(newline="") as file, table("rows").batch_writer() as batch:
        for row in csv.DictReader(file):
            nested = {"attributeA": row["column_c"], "attributeB": row["column_d"]}
            batch.put_item(
                {
                    "myHashKey": row["column_a"],
                    "myRangeKey": row["column_b"],
                    "myAttributes": nested,
                }
            )


def copy_table(name):
    source, page = table(name), {}
    with table("target").batch_writer() as batch:
        while True:
            reply = source.scan(**page)
            for item in reply["Items"]:
                batch.put_item(item)
            if "LastEvaluatedKey" not in reply:
                return
            page = {"ExclusiveStartKey": reply["LastEvaluatedKey"]}


def update_table(name):
    source, page = table(name), {}
    while True:
        reply = source.scan(**page)
        for item in reply["Items"]:
            source.update_item(
                Key={"id": item["id"]},
                UpdateExpression="SET gsi1pk = :new",
                ConditionExpression="attribute_exists(id) AND city = :city",
                ExpressionAttributeValues={":new": f"CITY#{item['city']}", ":city": item["city"]},
            )
        if "LastEvaluatedKey" not in reply:
            return
        page = {"ExclusiveStartKey": reply["LastEvaluatedKey"]}


def load_export(folder):
    # The low-level client, which is boto3's cheapest way for items that are typed already.
    client, requests = boto3.client("dynamodb"), []
    for path in Path(folder).glob("data/*.gz"):
        with gzip.open(path) as file:
            for line in file:
                requests.append({"PutRequest": json.loads(line)})
                if len(requests) == 25:
                    client.batch_write_item(RequestItems={"target": requests})
                    requests = []
    if requests:
        client.batch_write_item(RequestItems={"target": requests})


def load_query(url, query):
    import psycopg.rows

    with (
        psycopg.connect(url, row_factory=psycopg.rows.dict_row) as connection,
        connection.cursor(name="rows") as cursor,
        table("target").batch_writer() as batch,
    ):
        cursor.itersize = 2000
        for row in cursor.execute(query):
            batch.put_item(row | {"created": row["created"].isoformat()})


def wrangler_load(path):
    import awswrangler

    awswrangler.dynamodb.put_csv(path, table_name="flat", dtype=str)


def wrangler_export(name):
    import awswrangler

    frames = awswrangler.dynamodb.read_items(table_name=name, allow_full_scan=True, chunked=True)
    with Path("wrangler.csv").open("w") as file:
        for frame in frames:
            frame.to_csv(file)


def dlt_to_postgresql(url):
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    import dlt

    # Nested values stay in their row, as ours do. Child tables would cost it more.
    @dlt.resource(primary_key=("pk", "sk"), max_table_nesting=0)
    def orders():
        source, page = table("orders"), {}
        while page is not None:
            reply = source.scan(**page)
            yield [item | {"tags": list(item["tags"])} for item in reply["Items"]]
            last = reply.get("LastEvaluatedKey")
            page = last and {"ExclusiveStartKey": last}

    postgres = dlt.destinations.postgres(url)
    pipeline = dlt.pipeline("bench", pipelines_dir="dlt", destination=postgres, dataset_name="dlt")
    pipeline.run(orders(), loader_file_format="csv")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
