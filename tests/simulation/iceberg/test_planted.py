"""Each rule of an Iceberg commit has a schedule that fails without it."""

import pytest

from simulation.iceberg.planted import PLANTS
from simulation.test_simulation import failure_in, simulate

# Each search starts at its seed. If a case grows slow, give it the seed that now fails first.
CASES = {
    "no-fence": (0, "One runner"),
    "landed-commit-not-noticed": (2, "Another run has taken over"),
    "deletes-from-a-stale-snapshot": (9, "two rows have the key"),
    "shared-files-expired": (5, "Intact"),
    "landed-files-taken-for-orphans": (0, "Intact"),
}


@pytest.mark.parametrize("planted", [plant.__name__.replace("_", "-") for plant in PLANTS])
def test_planted_fault_is_caught(planted):
    seed, failure = CASES[planted]
    where = f"--job iceberg-sync --with lost-reply --seed {seed}"

    found = simulate(f"--plant {planted} {where} --count 40 --most-failures 1")

    assert found.returncode == 1, found.stdout
    assert failure in failure_in(found.stdout), found.stdout
