import random
import string
import uuid
from itertools import product

import pytest

from dynaferry.commands.inspect.entities import MOST_ENTITIES, Entities, keys_alike

FEW = ["alice", "bob", "carol"]


def words(count, letters=string.ascii_lowercase):
    return [
        "".join(word) for word, _ in zip(product(letters, repeat=5), range(count), strict=False)
    ]


def counted(keys):
    entities = Entities()
    for start in range(0, len(keys), 1000):
        some = keys[start : start + 1000]
        entities.add(keys_alike(zip(*some, strict=True), [1] * len(some)))
    found, others = entities.finish()
    assert sum(entity.items for entity in found) + others == len(keys)
    return {" / ".join(filter(None, (e.partition_key, e.sort_key))): e.items for e in found}, others


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("USER#{n}", "USER#…"),
        ("USER#{name}", "USER#…"),
        ("user#{name}#{date}", "user#…"),
        ("USER#{name}@example.com", "USER#…"),
        ("USER#{name} O'Neil", "USER#…"),
        ("o#{uuid}", "o#…"),
        ("ORDER#{date}#{n}", "ORDER#…"),
        ("ORDER#{n}#ITEM#{uuid}", "ORDER#…#ITEM#…"),
        ("ORDER_LINE#{n}", "ORDER_LINE#…"),
        ("org#{name}#user#{name}", "org#…#user#…"),
        ("SHOP#USER#{name}", "SHOP#USER#…"),
        ("#METADATA#{name}", "#METADATA#…"),
        ("USER#{name}#PROFILE", "USER#…#PROFILE"),
        ("tenant|{n}|order|{date}", "tenant|…|order|…"),
        ("user::{date}", "user::…"),
        ("user_{name}", "user_…"),
        ("order-{uuid}", "order-…"),
        ("users/{name}/orders/{n}", "users/…/orders/…"),
        ("{name}", "…"),
        ("{name}_smith@example.com", "…"),
        ("{uuid}", "…"),
        ("{date}", "…"),
        ("{n}#{n}", "…"),
        ("", "…"),
    ],
)
def test_values_collapse_and_constants_stay(template, pattern):
    chance = random.Random(0)
    keys = [
        template.format(
            n=n,
            name=FEW[n % 3],
            uuid=uuid.UUID(int=chance.getrandbits(128)),
            date=f"2026-01-{n % 28 + 1:02}T10:00:00Z",
        )
        for n in range(300)
    ]
    assert counted([(key,) for key in keys]) == ({pattern: 300}, 0)


def test_random_ids_and_country_codes_are_one_entity():
    chance, letters = random.Random(0), string.ascii_letters + string.digits + "_-"
    for length in (6, 21):
        ids = ["".join(chance.choices(letters, k=length)) for _ in range(500)]
        assert counted([(id, str(n)) for id in ids for n in range(3)]) == ({"… / …": 1500}, 0)
    assert counted([(code, str(n)) for code in ("US", "FR") for n in range(9)])[0] == {"… / …": 18}


def test_a_constant_is_told_from_more_names_than_can_be_kept():
    names = words(6000)
    keys = [(f"{name}#2026", name) for name in names]
    keys += [(f"{name}#2026", "PROFILE") for name in names[:10]]
    keys += [("CONFIG", "settings"), *((f"TEAM#{n}", "profile") for n in range(5))]
    assert counted(keys) == (
        {"… / …": 6000, "… / PROFILE": 10, "TEAM#… / profile": 5, "CONFIG / settings": 1},
        0,
    )


def test_patterns_past_the_limit_are_counted_together():
    labels = words(20, string.ascii_uppercase)
    found, others = counted([(f"{a}#1#{b}#1#{c}#1",) for a, b, c in product(labels, repeat=3)] * 2)
    assert len(found) == MOST_ENTITIES
    assert set(found.values()) == {2}
    assert others == 16_000 - 2 * MOST_ENTITIES
