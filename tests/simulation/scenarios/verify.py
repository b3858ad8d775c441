"""Comparing a table or a file with a damaged copy, and repairing that."""

from collections import Counter

from dynaferry.base.options import Check, Pace
from dynaferry.spec.job import JobSpec
from simulation.application import Application
from simulation.checks import check_equal, check_items
from simulation.data import fill, put
from simulation.files import write_input
from simulation.scenarios import common
from simulation.world import CONNECTION


def verify_and_repair(world):
    chance = world.chance
    source, keys, _ = common.draw_source(world)
    originals = dict(source.items)
    target, pace = common.draw_target(world, keys)
    counts = _copy_with_damage(chance, source, target)
    extra = min(len(target.items) // 2, 3)
    fill(world, target, keys, range(800, 800 + extra))
    check = chance.choice(
        [
            Check(),
            Check(repair=True),
            Check(repair=True, one_way=True),
            Check(repair=True, delete_extra=True),
        ]
    )
    expected = dict(target.items)
    if check.repair:
        expected = originals if check.delete_extra else expected | originals
    neighbour = Application(world, target, keys, common.OWN_NUMBERS)
    if check.one_way:
        neighbour.start()
    end = "ddb://source"
    if chance.random() < 0.4:
        end, _ = write_input(chance, "dynamodb-json", list(originals.values()))
    spec = JobSpec(
        command="verify",
        source=end,
        target="ddb://target",
        connection=CONNECTION,
        check=check,
        pace=pace if check.repair else Pace(),
    )

    # There is nothing to resume: a comparison starts again.
    world.log(f"job: {spec}")
    comparison = world.repeat(lambda process: process.run_job(spec))

    check_items(target.items, expected | neighbour.written_items())
    check_items(source.items, originals, "Harmless")
    counts["extra"] = 0 if check.one_way else extra
    matches = check.one_way or check.delete_extra or not extra
    if not check.repair:
        matches = counts.total() == counts["same"]
    check_equal(comparison.ok, matches, "Accounted for", "whether the ends match")
    # An earlier run may have repaired some.
    if not (check.repair and world.may_have_resent):
        found = Counter({name: getattr(comparison, name) for name in counts})
        check_equal(found, counts, "Accounted for", "the comparison")


def _copy_with_damage(chance, source, target):
    counts = Counter(same=0, different=0, missing=0)
    damage = chance.choice([0, 0.1, 0.4])
    for item in source.items.values():
        (kind,) = chance.choices(list(counts), [1, damage, damage])
        counts[kind] += 1
        if kind == "same":
            put(target, item)
        elif kind == "different":
            put(target, item | {"size": {"N": "9007199254740992"}})
    return counts
