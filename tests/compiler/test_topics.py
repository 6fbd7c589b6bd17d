"""What is refused of topics, change events and arrivals before anything runs."""

import pytest

from tests.support.kafka import connect

TOPIC = "from: events, object: t"
CHANGES = f"acquire: {{{TOPIC}, read: {{format: debezium}}}}"
FILE = "s: {acquire: {object: a.csv}, columns: {id: integer, card: {type: text, mask: partial}}, other_columns: drop}\n"


@pytest.fixture(autouse=True)
def _connected(project):
    connect(project, "127.0.0.1:1")


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (f"s: {{acquire: {{{TOPIC}}}, write: replace}}", "would lose the others"),
        (f"s: {{acquire: {{{TOPIC}, incremental: {{cursor: id}}}}}}", "taken once in any case"),
        (f"s: {{acquire: {{{TOPIC}, incremental: files}}}}", "has no files; remove it"),
        (f"s: {{acquire: {{{TOPIC}, read: {{format: csv}}}}}}", "one JSON object"),
        (f"s: {{acquire: {{{TOPIC}, copy: false}}}}", "no row is stored"),
        ("s: {acquire: {from: events, object: 'a*'}}", "name one topic"),
        ("s: {acquire: {object: a.csv, incremental: messages}}", "has no messages"),
        (f"s: {{{CHANGES}, write: {{mode: merge, key: id, order_by: at}}}}", "their own order"),
        (f"s: {{{CHANGES}, write: {{mode: history, key: id}}}}", "would not see deletions"),
        (f"s: {{{CHANGES}, write: {{mode: merge, key: id}}, columns: {{id: {{type: text, unique: true}}}}}}", "count as copies"),
        (FILE + "o: {publish: {dataset: s, object: b.csv, key: id}}", "`key` is for a topic"),
        (FILE + "o: {publish: {dataset: s, to: events, object: t, write: replace}}", "only ever added to"),
        (FILE + "o: {publish: {dataset: s, to: events, object: t, changes: true}}", "add `key`"),
        (FILE + "o: {publish: {dataset: s, to: events, object: t, key: idd}}", "did you mean `id`"),
        (FILE + "o: {publish: {dataset: s, to: events, object: t, key: card}}", "mask a key with `hash`"),
        (FILE + "o: {publish: {dataset: s, to: events, object: t}}\nq: {publish: {dataset: s, to: events, object: t}}", "the same place"),
        ("s: {acquire: {object: a.csv}, columns: {e: {type: text, class: pii}}}\no: {publish: {dataset: s, to: events, object: t}}", "not cleared"),
    ],
)  # fmt: skip
def test_a_stage_is_refused_with_the_fix(project, stages, message):
    project.pipeline(stages)

    assert any(message in each for each in project.problems()), project.problems()


@pytest.mark.parametrize(
    ("schedule", "stages", "message"),
    [
        ("{on_arrival: true, cron: '0 * * * *'}", FILE, "one of `cron`, `after` and `on_arrival`"),
        ("{on_arrival: true}", "s: {transform: select 1 as a}", "nothing arrives"),
        ("{poll: 5s}", FILE, "only `on_arrival` polls"),
    ],
)
def test_a_schedule_is_refused_with_the_fix(project, schedule, stages, message):
    project.pipeline(stages, header=f"schedule: {schedule}")

    (problem,) = project.problems()
    assert message in problem


def test_a_setting_that_the_guarantees_rest_on_cannot_be_changed(project):
    connect(project, "127.0.0.1:1", settings={"isolation.level": "read_uncommitted"})
    project.pipeline(FILE)

    assert "depends on `isolation.level`" in project.problems()[0]


def test_a_stage_of_change_events_is_tested_on_rows_with_no_broker(project):
    project.pipeline(f"""
      s:
        {CHANGES}
        columns: {{id: integer, name: {{type: text, required: true}}}}
        write: {{mode: merge, key: id}}
        tests:
          deleted:
            given: {{source: [{{id: 1, name: a}}, {{id: 2, name: b, change_position: 1}}, {{id: 2, change_op: d, change_position: 2}}]}}
            expect: [{{id: 1}}]
    """)

    project.cli("test", "p.yaml")
