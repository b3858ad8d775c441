import signal
import time

import pytest

import dynaferry
from support.auto_scaling import AutoScaling
from support.command import rows_csv
from support.db import numbered
from support.proxy import error, reply

pytestmark = pytest.mark.parametrize("db", ["dynalite"], indirect=True)
NORMAL = [(2, 3), (2, 3)]


@pytest.fixture
def table(db):
    return db.create(indexes=["g:S"], capacity=(2, 3))


def raised_and_stuck(cli, proxy, table):
    gate = proxy.gate("BatchWriteItem")
    running = cli.start("copy", rows_csv(5), table, "--raise-wcu", 50)
    gate.wait()
    assert table.capacity() == [(2, 50), (2, 50)]
    return running


def test_capacity_is_in_effect_before_the_first_write_and_put_back_after(cli, proxy, table):
    running = raised_and_stuck(cli, proxy, table)
    assert table.describe()["TableStatus"] == "ACTIVE"
    cli("jobs", "restore").says("No job that has ended has left capacity raised")
    proxy.heal()
    running.wait().says("is back at 3 write units")
    assert table.capacity() == NORMAL


def test_it_is_put_back_after_a_failure_and_after_ctrl_c(cli, proxy, table):
    running = raised_and_stuck(cli, proxy, table)
    running.process.send_signal(signal.SIGINT)
    running.wait(130)
    assert table.capacity() == NORMAL
    proxy.heal()
    proxy.on("BatchWriteItem", lambda call: error("AccessDeniedException"))
    cli("copy", "rows.csv", table, "--raise-wcu", 50, "--restart", status=2).says("is back at")
    assert table.capacity() == NORMAL


@pytest.mark.parametrize("payer", ["jobs restore", "the next job", "the resumed job"])
def test_after_a_kill_the_debt_is_shown_and_paid(cli, proxy, table, payer):
    raised_and_stuck(cli, proxy, table).kill()
    proxy.heal()
    assert (
        "is still raised, and must go back to 3 write units, 3 write units on index by_g"
        in cli("jobs").out
    )
    commands = {
        "jobs restore": ["jobs", "restore"],
        "the next job": ["copy", table, "out.jsonl"],
        "the resumed job": ["copy", "rows.csv", table, "--raise-wcu", 50, "--resume"],
    }
    cli(*commands[payer])
    assert (
        table.capacity(),
        cli("jobs", "--json").json["owed"],
        len(proxy.made("UpdateTable")),
    ) == (NORMAL, [], 2)


def test_a_refused_decrease_stays_owed(cli, proxy, table):
    proxy.on(
        "UpdateTable",
        lambda call: (
            error("LimitExceededException", "no decreases left") if call.number == 2 else None
        ),
    )
    cli("copy", rows_csv(5), table, "--raise-wcu", 50, status=3).says(
        "All the data is written", "dynaferry jobs restore"
    )
    cli("jobs", "restore")
    assert table.capacity() == NORMAL


def test_it_is_not_raised_when_it_could_not_be_put_back(cli, proxy, table):
    def decreased_four_times(call):
        described = call.forward().json
        described["Table"]["ProvisionedThroughput"] |= {
            "NumberOfDecreasesToday": 4,
            "LastDecreaseDateTime": time.time() + 60,
        }
        return reply(described)

    proxy.on("DescribeTable", decreased_four_times)
    cli("copy", rows_csv(5), table, "--raise-wcu", 50, status=2).says(
        "4 capacity decreases today", "UTC"
    )
    assert not proxy.made("UpdateTable")


@pytest.mark.parametrize(("after", "left"), [(None, 3), (20, 10)])
def test_auto_scaling_is_held_up_and_put_back_for_one_decrease(proxy, table, after, left):
    scaling, during = AutoScaling(proxy, table, 3, 10), []
    proxy.on("BatchWriteItem", lambda call: during.append(scaling.bounds))
    dynaferry.copy(rows_csv(5), str(table), pace=dynaferry.Pace(raise_wcu=50, after_wcu=after))
    assert (during, scaling.bounds, scaling.decreases) == ([(50, 50)], (3, 10), 1)
    assert table.capacity() == [(2, left), (2, 3)]


def test_a_job_that_may_not_change_auto_scaling_runs_and_owes_nothing(cli, proxy, table):
    AutoScaling(proxy, table, 3, 10).denied = True
    cli("copy", rows_csv(5), table, "--raise-wcu", 50).says(
        "may undo the raise", "cloudwatch:PutMetricAlarm", "is back at 3 write units"
    )
    assert (table.capacity(), dynaferry.jobs().owed) == (NORMAL, [])


def test_restore_lowers_the_table_and_owes_only_what_auto_scaling_refuses(
    cli, proxy, table, monkeypatch
):
    scaling = AutoScaling(proxy, table, 3, 10)
    raised_and_stuck(cli, proxy, table).kill()
    proxy.heal()
    scaling.attach(proxy)
    scaling.denied = True
    cli("jobs", "restore", status=3).says(
        "is back at 3 write units", "may raise it again", "auto scaling from 3 to 10 write units"
    )
    assert (table.capacity(), scaling.bounds) == (NORMAL, (50, 50))
    scaling.denied = False
    monkeypatch.setattr("dynaferry.runtime.ratelimit.capacity._LANDING_SECONDS", 0)
    assert dynaferry.restore_capacity() == 1
    assert (scaling.bounds, scaling.decreases, dynaferry.jobs().owed) == ((3, 10), 1, [])


def test_reads_are_raised_on_the_source_and_on_demand_is_explained(cli, db, proxy, table):
    table.put(*numbered(1))
    seen = []
    proxy.on("BatchWriteItem", lambda call: seen.append(table.capacity()))
    cli("copy", table, db.create(), "--raise-rcu", 40, "--raise-wcu", 40).says(
        "is on demand", "pre-warm"
    )
    assert (seen, table.capacity()) == ([[(40, 3), (40, 3)]], NORMAL)
