"""A bare word that is a local path, when DynamoDB cannot say whether it is also a table."""

import os
from pathlib import Path

import pytest

import dynaferry
from dynaferry import RefusedError
from dynaferry.engine.runner import bare_names
from support.command import rows_csv
from support.proxy import DROP, error, throttled

FAILURES = {
    "denied": (error("AccessDeniedException", "not allowed"), "access_denied"),
    "expired": (error("ExpiredTokenException"), "access_denied"),
    "throttled": (throttled(), "throttled"),
    "unreachable": (DROP, "unreachable"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_bare_path_is_refused_if_dynamodb_cannot_be_asked(proxy, monkeypatch, failure):
    monkeypatch.setattr(bare_names, "_RETRY_SECONDS", 0, raising=False)
    answer, code = FAILURES[failure]
    proxy.on("*", lambda call: answer)
    rows_csv(2, "orders/rows.csv")

    for name in ("orders", "ord*"):
        with pytest.raises(RefusedError) as refusal:
            dynaferry.copy(name, "out.jsonl")
        assert f"Write ddb://{name} for the table, or ./{name} for the path." in str(refusal.value)
        assert refusal.value.error_code == code
    assert not Path("out.jsonl").exists()
    assert dynaferry.copy("./orders", "out.jsonl").written == 2


@pytest.mark.parametrize("missing", ["KEY", "REGION"])
def test_a_bare_path_is_read_on_a_machine_that_is_not_set_up_for_aws(monkeypatch, missing):
    for name in [name for name in os.environ if name.startswith("AWS_") and missing in name]:
        monkeypatch.delenv(name)
    rows_csv(2, "orders/rows.csv")

    assert dynaferry.copy("orders", "out.jsonl").written == 2
    with pytest.raises(RefusedError, match="is the target folder"):
        dynaferry.copy("orders", "orders/")
