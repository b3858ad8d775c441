"""Deleting the items that match, while the application changes which do."""

from dynaferry.base.options import Shape, Write
from simulation.checks import require
from simulation.orders import Orders
from simulation.scenarios.update import OPEN, Edit, is_open, run_edit


def draw_delete(chance, keys):
    """Half of them fix the partition key."""
    where, ids = OPEN, None
    if chance.random() < 0.5:
        ids = [keys.item(number)["id"] for number in chance.choice([[0], [0, 3, 6]])]
        listed = ", ".join(id.get("N") or f"'{id['S']}'" for id in ids)
        where = f"id IN ({listed}) AND {OPEN}" if ids[1:] else f"id = {listed} AND {OPEN}"

    def model(item):
        return None if is_open(item) and (ids is None or item["id"] in ids) else item

    return Edit(model=model, shape=Shape(where=where), write=Write(mode="delete"))


def delete_matching(world):
    orders, operations = Orders(world), set()
    edit = draw_delete(world.chance, orders.keys)
    world.observers.append(lambda operation, request, reply: operations.add(operation))

    run_edit(world, orders, edit)

    require(("Query" in operations) == edit.queries, "Harmless", f"the job sends {operations}")
