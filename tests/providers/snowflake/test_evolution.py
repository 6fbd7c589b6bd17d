"""A published table's state, keys and schema evolution in Snowflake, on its emulator."""

from decimal import Decimal

import pytest

from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.registry import providers
from tests.support import snowflake
from tests.support.destinations import DestinationContract, Target
from tests.support.snowflake import account  # noqa: F401

pytestmark = [pytest.mark.snowflake, pytest.mark.xdist_group("snowflake")]

PRICES = {"price": "decimal(8,2)"}
WIDENED = {"widened": frozenset(PRICES)}


@pytest.fixture
def seen(account):  # noqa: F811
    return account


@pytest.fixture
def target(tmp_path, seen):
    options = seen.options()
    connection = providers.create("connection", options.pop("type"), options, Site(tmp_path, tmp_path))
    return Target(
        connection, "t", lambda names: seen.rows(f"select {', '.join(names)} from t", schema="public")
    )


class TestSnowflake(DestinationContract):
    pass


def test_a_dropped_table_still_shows_its_receipts(seen, target):
    target.deliver("append", [(1, "a")])
    seen.rows("drop table t", schema="public")

    state = target.state(count=True)
    assert (state.rows, state.identity, state.receipts["a"].number) == (0, None, 1)


@pytest.mark.parametrize("steps_done", range(1, 6))
def test_a_swap_that_is_cut_short_at_any_step_is_done_again(seen, target, steps_done):
    target.deliver("append", [(7,)], {"price": "integer"})
    steps = []

    def cut(statement):
        if statement.sql.startswith(('alter table "PUBLIC"."T"', 'update "PUBLIC"."T"')):
            steps.append(statement)
        return snowflake.refusal(603, "XX000", "internal error") if len(steps) > steps_done else None

    seen.interfere = cut
    with pytest.raises(StageError, match="internal error"):
        target.deliver("append", [(Decimal("1.25"),)], PRICES, **WIDENED)
    seen.interfere = lambda statement: None
    assert target.keys(PRICES) == [(7,)]

    target.deliver("append", [(Decimal("1.25"),)], PRICES, **WIDENED)
    assert target.rows("*") == [(Decimal("1.25"),), (7,)]


def test_a_row_that_arrives_during_a_swap_keeps_its_value(seen, target):
    target.deliver("append", [(7,)], {"price": "integer"})

    def write_first(statement):
        if 'rename column "PRICE"' in statement.sql:
            seen.rows("insert into t (price) values (8)", schema="public")

    seen.interfere = write_first
    target.deliver("append", [], PRICES, **WIDENED)

    assert target.rows("*") == [(7,), (8,)]


@pytest.mark.parametrize(
    ("script", "told"),
    [
        (["create table t (price int not null)"], "would lose its constraint"),
        (["create table t (price int)", "create view shown as select * from t"], r"\(`PUBLIC.SHOWN`\); drop"),
    ],
)
def test_a_swap_that_would_break_something_is_refused(seen, target, script, told):
    seen.rows(*script, "insert into t values (7)", schema="public")

    with pytest.raises(TerminalError, match=told):
        target.deliver("append", [(Decimal("1.25"),)], PRICES, **WIDENED)
    assert target.rows("*") == [(7,)]
