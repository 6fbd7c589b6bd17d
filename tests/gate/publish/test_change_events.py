"""Debezium's events, from files: a topic's go the same way once they are read."""

import json
from datetime import date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternops_core.toolkit.formats.debezium import ChangeEvents
from tests.support.project import Project, hashed

MERGE = "acquire: {object: 'in/*.jsonl', incremental: files, read: {format: debezium}}, write: {mode: merge, key: id}"


def event(op, lsn, **row):
    sides = {"before": row, "after": None} if op == "d" else {"before": None, "after": row}
    return {**sides, "op": op, "source": {"connector": "postgresql", "lsn": lsn, "ts_ms": 1}}


def deliver(project, *events):
    number = len(list(project.root.glob("in/*")))
    project.write(f"in/{number:03}.jsonl", "".join(json.dumps(each) + "\n" for each in events))
    return project.complete()["s"]


def test_inserts_updates_and_deletions_apply_in_the_logs_order_whenever_they_come(project):
    project.pipeline(f"s: {{{MERGE}, columns: {{id: integer, name: {{type: text, required: true}}}}}}")
    deliver(
        project,
        event("u", 100, id=1, name="new"),
        event("r", 5, id=1, name="old"),
        event("c", 9, id=2, name="b"),
    )
    deletions = deliver(project, event("d", 30, id=2), None, event("d", 31, id=3))
    late = deliver(
        project,
        event("u", 99, id=1, name="late"),
        event("u", 29, id=2, name="x"),
        event("c", 8, id=3, name="c"),
    )

    assert (deletions.rows_written, deletions.rows_quarantined, late.rows_skipped) == (2, 0, 3)
    assert project.rows("select id, name, change_op from p.s") == [(1, "new", "u")]
    deliver(project, event("c", 40, id=2, name="again"))
    assert project.column("select name from p.s order by id") == ["new", "again"]


@settings(max_examples=6)
@given(st.data())
def test_any_order_batching_and_repetition_gives_the_table_that_the_log_does(tmp_path_factory, data):
    project = Project(tmp_path_factory.mktemp("log"))
    project.pipeline(f"s: {{{MERGE}}}")
    steps = data.draw(st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=5, max_size=14))
    log = [
        event("u" if alive else "d", lsn, id=id_, n=lsn) for lsn, (id_, alive) in enumerate(steps, start=5)
    ]
    table = {
        each["id"]: each["n"] if one["after"] else None
        for one in log
        for each in [one["after"] or one["before"]]
    }
    arrivals = data.draw(st.permutations(log + log[::3]))

    for part in (arrivals[0::3], arrivals[1::3], arrivals[2::3]):
        deliver(project, *part)

    assert dict(project.rows("select id, n from p.s")) == {id_: n for id_, n in table.items() if n}


def test_a_deletion_is_judged_by_its_key_alone_and_finds_a_hashed_one(project):
    columns = "id: {type: text, mask: hash, required: true}, age: {type: integer, min: 18}"
    project.pipeline(
        f"s: {{{MERGE}, columns: {{{columns}}}, checks: {{known: age is not null}}, other_columns: drop}}"
    )
    deliver(project, *(event("c", lsn, id=name, age=30) for lsn, name in enumerate(["ada", "bo", "cy"])))
    deliver(
        project,
        event("d", 5, id="ada", age=0),
        event("d", 6, id="bo", age=None),
        event("d", 7, id=None, age=None),
    )

    assert project.column("select id from p.s") == [hashed("cy")]
    assert project.column("select _reasons from p.s__quarantine") == [["id.required"]]


def test_values_are_decoded_by_the_events_schema(project):
    connect, own = "org.apache.kafka.connect.data.", "io.debezium."
    fields = {
        "price": (f"{connect}Decimal", "/xMB", Decimal("-606.71")),
        "ratio": (f"{own}data.VariableScaleDecimal", {"scale": 3, "value": "MDk="}, Decimal("12.345")),
        "born": (f"{own}time.Date", -1, date(1969, 12, 31)),
        "seen": (f"{own}time.MicroTimestamp", 1529507596945104, datetime(2018, 6, 20, 15, 13, 16, 945104)),  # noqa: DTZ001
        "opens": (f"{own}time.Time", 32_400_500, time(9, 0, 0, 500000)),
    }
    described = [
        {"field": key, "name": name, "parameters": {"scale": "2"}} for key, (name, _, _) in fields.items()
    ]
    payload = event("c", 1, id=1, **{key: raw for key, (_, raw, _) in fields.items()})
    project.pipeline(f"s: {{{MERGE}, columns: {{born: date, seen: datetime, opens: time}}}}")

    deliver(project, {"schema": {"fields": [{"field": "after", "fields": described}]}, "payload": payload})

    assert project.rows(f"select {', '.join(fields)} from p.s") == [
        tuple(value for _, _, value in fields.values())
    ]


def test_an_event_that_cannot_be_applied_is_quarantined_and_the_reason_told(project):
    project.pipeline(f"s: {{{MERGE}, policy: {{quarantine: {{limit: 100%}}}}}}")
    truncation = {"op": "t", "source": {"lsn": 3}}
    toasted = event("u", 2, id=1, body="__debezium_unavailable_value")

    result = deliver(project, event("c", 1, id=1, body="long"), toasted, truncation, {"id": 5}, [1])

    assert project.rows("select id, body from p.s") == [(1, "long")]
    assert result.rows_quarantined == 4
    told = " ".join(result.warnings)
    assert all(
        each in told for each in ("REPLICA IDENTITY FULL", "truncate the table", "2 events are malformed")
    )


@pytest.mark.parametrize(
    "log",
    [
        [("r", {"lsn": 500}), ("u", {"lsn": 480, "sequence": '["510","480"]'}), ("u", {"lsn": 1000, "sequence": '["520","1000"]'})],
        [("r", {"connector": "postgresql", "lsn": None, "ts_ms": 9}), ("u", {"lsn": 1, "ts_ms": 1})],
        [("r", {"file": "bin.000009", "pos": 900, "row": 0}), ("u", {"file": "bin.000009", "pos": 900, "row": 0}), ("u", {"file": "bin.000009", "pos": 900, "row": 1}), ("u", {"file": "bin.000010", "pos": 4})],
        [("r", {"commit_lsn": "00000027:00000758:0005"}), ("u", {"commit_lsn": "00000027:00000ac0:0007", "change_lsn": "00000027:00000700:0002"})],
        [("u", {"scn": "99", "commit_scn": "120"}), ("u", {"scn": "121", "commit_scn": "130"})],
        [("u", {"ts_ms": 999}), ("u", {"ts_ms": 1000}), ("u", {"ts_ms": 1000})],
    ],
    ids=["postgresql", "an incremental snapshot", "mysql", "sqlserver", "oracle", "only a time"],
)  # fmt: skip
def test_positions_sort_as_each_databases_log_does(log):
    texts = [json.dumps({"op": op, "after": {"id": 1}, "source": source}) for op, source in log]

    positions = [
        json.loads(ChangeEvents().row_of(text, order))["change_position"] for order, text in enumerate(texts)
    ]

    assert positions == sorted(set(positions))


def test_a_number_keeps_every_digit():
    text = '{"op":"c","after":{"a":0.10000000000000000001,"b":[1e400]},"source":{"lsn":1}}'

    assert ChangeEvents().row_of(text, 0).startswith('{"a":0.10000000000000000001,"b":[1e400],')


def test_a_quarantined_event_that_is_replayed_does_not_undo_a_later_one(project):
    project.pipeline(
        f"s: {{{MERGE}, columns: {{id: integer, n: {{type: integer, max: 5}}}}, policy: {{quarantine: {{limit: 9}}}}}}"
    )
    deliver(project, event("c", 1, id=1, n=8), event("c", 2, id=2, n=8))
    deliver(project, event("d", 3, id=1, n=None))
    project.pipeline(f"s: {{{MERGE}, columns: {{id: integer, n: integer}}}}")

    project.cli("quarantine", "replay", "p.yaml", "--stage", "s")

    assert project.rows("select id, n from p.s") == [(2, 8)]


def row_of(value, **schema):
    described = {"fields": [{"field": "after", "fields": [{"field": "v", **schema}]}]}
    row = ChangeEvents().row_of(json.dumps({"schema": described, "payload": event("u", 1, v=value)}), 0)
    return row and json.loads(row)["v"]


def test_documents_and_the_items_of_arrays_are_decoded():
    assert row_of('{"a": [1]}', name="io.debezium.data.Json") == {"a": [1]}
    assert row_of([0, None], items={"name": "io.debezium.time.Date"}) == ["1970-01-01", None]
    assert row_of(list(range(28))) == list(range(28))


def test_no_form_of_an_unavailable_value_replaces_the_stored_one():
    text = "__debezium_unavailable_value"
    numbers = list(text.encode())
    spellings = [[text], {text: text}, numbers, list(map(float, numbers))]

    assert [row_of(each) for each in spellings] == [None] * 4
    assert row_of(numbers, items={"name": "io.debezium.time.Date"}) is None
    assert row_of(json.dumps({text: text}), name="io.debezium.data.Json") is None
