"""Steps that several scenarios share."""

from dynaferry.base.options import Pace, Read
from simulation.application import Application
from simulation.checks import check_equal, require
from simulation.data import Keys, create_table, draw_size, fill

# Key numbers that only the target's own application uses.
OWN_NUMBERS = range(900, 912)


def draw_source(world, **options):
    """A filled table, its keys, and an application for it that has not started."""
    keys, size = Keys(world.chance), draw_size(world.chance)
    table = create_table(world, "source", keys, **options)
    fill(world, table, keys, range(size))
    return table, keys, Application(world, table, keys, range(size // 2, size + 5))


def draw_read(chance):
    return Read(segments=chance.choice([None, 1, 3]))


def draw_target(world, keys, raised=None):
    """An empty table, and a pace that in some schedules raises its capacity."""
    chance = world.chance
    if raised is None:
        raised = chance.random() < 0.25
    table = create_table(world, "target", keys, provisioned=raised)
    if not raised:
        return table, Pace(max_wcu=chance.choice([None, None, 40]))
    if chance.random() < 0.5:
        resource, dimension = "table/target", "dynamodb:table:WriteCapacityUnits"
        world.scalable_targets[resource, dimension] = {
            "ServiceNamespace": "dynamodb",
            "ResourceId": resource,
            "ScalableDimension": dimension,
            "MinCapacity": 5,
            "MaxCapacity": 100,
        }
    return table, Pace(raise_wcu=500)


def add_settings(source):
    """Give the source what `check_creation` wants on a table that is created like it."""
    source.time_to_live = "expires"
    source.tags = [{"Key": "team", "Value": "data"}]


def check_creation(world, source):
    target = world.service.tables["target"]
    for name in ("key_names", "time_to_live", "tags"):
        check_equal(getattr(target, name), getattr(source, name), "Resumable", f"the new {name}")
    return target


def by_key(keys, items):
    keyed = {keys.of(item): item for item in items}
    require(len(keyed) == len(items), "Resumable", "the output holds an item twice")
    return keyed
