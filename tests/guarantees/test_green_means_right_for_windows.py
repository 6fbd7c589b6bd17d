"""Which stages are per-window, and which version each of them reads."""

import json

import pytest

from tests.support import windows

DAILY = "schedule: {window: day}"
FEED = """
    def feed(context):
        return [{"day": context.window.start.day}]

    def constant(context):
        return [{"day": 0}]
"""


def per_window(project, name="p"):
    return {name for name, stage in project.plan(name).stages.items() if stage.per_window}


def test_a_backfill_keeps_every_day_in_every_write_mode_and_downstream(tmp_path):
    rows = windows.backfilled(tmp_path, windows.DAYS[0], windows.DAYS[2])

    assert rows["totals"] == [("Bonn", 387, 3), ("Ulm", 87, 3)]
    assert [len(rows[name]) for name in ("ledger", "latest", "daily")] == [6, 4, 6]
    assert [total for id_, total in rows["after"] if id_] == [28, 29, 30]


def test_the_window_passes_through_replace_datasets_only(project):
    project.code(FEED)
    project.pipeline(
        """
        got: {use: feed}
        lookup: {use: constant, per_window: false}
        cleaned: {transform: from got}
        checked: {transform: select 1 as day, checks: {known: {references: {column: day, in: got.day}}}}
        kept: {transform: from cleaned, write: append}
        whole: {transform: "from kept, lookup", after: [got]}
        sent: {publish: {dataset: cleaned, object: out.csv}}
        """,
        header=DAILY,
    )
    project.pipeline("a: {transform: from p.cleaned}\nb: {transform: from p.kept}", name="q")

    assert per_window(project) == {"got", "cleaned", "checked", "kept", "sent"}
    assert per_window(project, "q") == {"a"}


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("s: {transform: select 1 as n, per_window: true}", "only a `use` or `models` stage"),
        (
            "a: {use: feed}\ns: {use: feed, inputs: [a], per_window: false}",
            "reads p.a, which holds one window",
        ),
    ],
)
def test_per_window_cannot_contradict_the_stage(project, stages, message):
    project.code(FEED)
    project.pipeline(stages, header=DAILY)

    assert message in project.problems()[0]


def test_a_stage_run_alone_reads_its_own_windows_batch_or_names_the_window(project):
    project.code(FEED)
    project.pipeline("got: {use: feed}\ns: {transform: from got, write: append}", header=DAILY)
    for day in ("2025-03-01", "2025-03-02"):
        project.complete(window=day, stages=["got"])

    project.complete(window="2025-03-01", stages=["s"])

    assert project.column("from p.s") == [1]
    assert "run that stage for 2025-03-05 first" in project.error(window="2025-03-05", stages=["s"])


def test_a_pruned_batch_is_refused_and_the_latest_outlives_maintenance(project):
    project.code(FEED)
    project.pipeline("got: {use: feed}\ns: {transform: from got, write: append}", header=DAILY)
    for day in ("2025-03-01", "2025-03-02"):
        project.complete(window=day, stages=["got"])

    project.cli("erase", "--column", "day", "--value", "1", "--yes")

    assert "is no longer kept" in project.error(window="2025-03-01", stages=["s"])
    project.complete(window="2025-03-02", stages=["s"])
    assert project.column("from p.s") == [2]


def test_changes_of_batches_are_taken_in_any_order(project):
    project.code(FEED)
    project.pipeline(
        "got: {use: feed}\ns: {transform: {sql: from got, incremental: {changes: got}}}", header=DAILY
    )
    for day in ("2025-03-01", "2025-03-02"):
        project.complete(window=day, stages=["got"])

    for day in ("2025-03-02", "2025-03-01"):
        project.complete(window=day, stages=["s"])

    assert project.column("from p.s order by 1") == [1, 2]


def test_user_code_that_looks_at_an_unstated_window_is_not_read_for_another(project):
    project.code(FEED)
    reader = "{transform: 'select day, $window_start as opens from %s', write: append}"
    project.pipeline(
        f"got: {{use: feed}}\nsame: {{transform: from got}}\nlookup: {{use: constant}}\n"
        f"s: {reader % 'same'}\nt: {reader % 'lookup'}"
    )
    project.complete(window="2025-03-01")

    assert "add `per_window: true`" in project.error(window="2025-03-02", stages=["s"])
    project.complete(window="2025-03-02", stages=["t"])


def test_a_reader_with_no_windows_of_its_own_takes_those_of_its_input(project):
    project.code(FEED)
    project.pipeline(
        "got: {use: feed}", header="schedule: {window: hour, timezone: Asia/Kolkata, lookback: 2h}"
    )
    project.pipeline("s: {transform: from p.got}", name="q")

    first = project.run(window="2025-03-02T08:00")
    project.complete(window="2025-03-09T08:00")

    assert project.run("q", window="2025-03-02T08:00").window == first.window
    assert project.column("from q.s") == [2]


def test_a_reader_with_other_windows_is_warned_and_fails(project):
    project.code(FEED)
    project.pipeline("got: {use: feed}", header="schedule: {window: day, timezone: Europe/Berlin}")
    project.pipeline("s: {transform: from p.got}", name="q", header=DAILY)
    project.complete(window="2025-03-01")

    assert "days in Europe/Berlin, not days in UTC" in project.cli("validate", "q.yaml").stdout
    assert "2025-03-01 00:00" in project.run("q", window="2025-03-01").stages["s"].error


def test_a_reader_cannot_look_further_back_than_its_batch(project):
    project.code(FEED)
    project.pipeline("got: {use: feed}", header=DAILY)
    project.pipeline("s: {transform: from p.got}", name="q", header="schedule: {window: day, lookback: 1d}")

    assert "does not reach back this far" in project.problems("q")[0]


@pytest.mark.parametrize(
    "stage",
    [
        "{transform: from got, write: append}",
        "{transform: from got, write: {mode: merge, key: day}}",
        "{transform: from got, write: {mode: history, key: day}}",
        "{publish: {dataset: got, to: db, object: t, write: append}}",
    ],
)
def test_a_cron_that_accumulates_windows_must_state_catch_up(project, stage):
    project.code(
        FEED,
        f"profiles: {json.dumps({'a': {'connections': {'db': {'type': 'sql', 'url': 'sqlite:///d.db'}}}})}",
    )
    project.pipeline(f"got: {{use: feed}}\ns: {stage}", header="schedule: {cron: '@daily', window: day}")
    (problem,) = project.problems()
    assert "add `catch_up`" in problem

    project.pipeline(
        f"got: {{use: feed, per_window: false}}\ns: {stage}", header="schedule: {cron: '@daily', window: day}"
    )
    assert per_window(project) == set()


def test_append_cannot_follow_shorter_windows(project):
    project.code(FEED)
    project.pipeline("got: {use: feed, write: append}", header="schedule: {window: hour}")
    project.pipeline(
        "s: {transform: 'select count(*) as n, $window_start as day from p.got', write: append}",
        name="q",
        header="schedule: {after: [p.got], window: day}",
    )

    assert "`append` would double" in project.problems("q")[0]
