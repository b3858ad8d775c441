"""The fastest scripts that a Python user can pick. Run as `python FILE NAME ARGUMENT`."""

import asyncio
import csv
import json
import os
import sys
from functools import partial
from itertools import islice

from pydynox import DynamoDBClient

TASKS, ITEMS_IN_TASK = 64, 500

client = DynamoDBClient(endpoint_url=os.environ["AWS_ENDPOINT_URL"])


async def write(table, items):
    async def task():
        while some := list(islice(items, ITEMS_IN_TASK)):
            await client.batch_write(table, put_items=some)

    await asyncio.gather(*(task() for _ in range(TASKS)))


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:  # noqa: PTH123
        yield from csv.DictReader(file)


def orders_in(path):
    for row in rows_of(path):
        yield {name: cell for name, cell in row.items() if cell} | {"total": float(row["total"])}


async def load_rows(path):
    items = (
        {
            "myHashKey": row["column_a"],
            "myRangeKey": row["column_b"],
            "myAttributes": {"attributeA": row["column_c"], "attributeB": row["column_d"]},
        }
        for row in rows_of(path)
    )
    await write("rows", items)


async def load_csv(path):
    await write("orders", orders_in(path))


async def one_by_one(send, items):
    async def task():
        for item in items:
            await send(item)

    await asyncio.gather(*(task() for _ in range(TASKS)))


async def insert_csv(path):
    put = partial(client.put_item, "orders", condition_expression="attribute_not_exists(pk)")
    await one_by_one(put, orders_in(path))


def key_of(order):
    return {"pk": order.pop("pk"), "sk": order.pop("sk")}


def if_newer(order, name):
    return {
        "condition_expression": "attribute_not_exists(#by) OR #by < :by",
        "expression_attribute_names": {"#by": name},
        "expression_attribute_values": {":by": order[name]},
    }


async def update():
    def send(order):
        values = {f":{name}": value for name, value in label(order).items() if name in used}
        return client.update_item(
            "orders",
            key_of(order),
            update_expression="SET label = :label",
            condition_expression="#status = :status AND created = :created",
            expression_attribute_names={"#status": "status"},
            expression_attribute_values=values,
        )

    used = "label", "status", "created"
    await one_by_one(send, client.sync_scan("orders"))


async def merge(newer_by=None):
    def send(order):
        condition = if_newer(order, newer_by) if newer_by else {}
        return client.update_item("orders-copy", key_of(order), updates=order, **condition)

    await one_by_one(send, client.sync_scan("orders"))


async def put_newer(name):
    def send(order):
        return client.put_item("orders-copy", order, **if_newer(order, name))

    await one_by_one(send, client.sync_scan("orders"))


async def load_json(path):
    with open(path, "rb") as file:  # noqa: PTH123
        await write("orders", map(json.loads, file))


def label(order):
    order["label"] = f"{order['status']}#{order['created']}"
    return order


async def transform():
    await write("orders-copy", map(label, client.sync_scan("orders")))


async def to_json():
    encode = json.JSONEncoder(default=list, ensure_ascii=False).encode
    with open("out.jsonl", "w", encoding="utf-8") as file:  # noqa: PTH123
        file.writelines(encode(item) + "\n" for item in client.sync_scan("orders"))


async def to_postgresql(url):
    import psycopg

    texts = "pk", "sk", "status", "created", "email", "currency", "payment", "note"
    columns = [f"{name} text" for name in texts]
    columns += ["total numeric", "gift boolean", "tags jsonb", "ship jsonb", "lines jsonb"]
    encode = json.JSONEncoder(default=list, ensure_ascii=False).encode
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE TABLE orders ({', '.join(columns)}, PRIMARY KEY (pk, sk))")
        with connection.cursor().copy("COPY orders FROM STDIN") as copy:
            for item in client.sync_scan("orders"):
                nested = encode(item["tags"]), encode(item["ship"]), encode(item["lines"])
                copy.write_row((*map(item.get, texts), item["total"], item["gift"], *nested))


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
