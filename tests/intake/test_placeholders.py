"""Parameters and the window's edges in `object`."""

import pytest

DAILY = "schedule: {cron: '0 5 * * *', window: day, timezone: Europe/Berlin}"


def test_each_window_reads_and_publishes_its_own_file_in_whatever_order(project):
    for day in (1, 2, 3):
        project.write(f"in/2026/03/0{day}/007.csv", f"n\n{day}\n")
    project.pipeline(
        """
        s: {acquire: {object: "in/{window_start:%Y/%m/%d}/{shop:03}.csv"}}
        dated: {publish: {dataset: s, object: "out/dt={window_start:%Y-%m-%d}/a.csv"}}
        latest: {publish: {dataset: s, object: "out/{shop}.csv"}}
        """,
        header=DAILY + "\nparameters: {shop: {type: integer, default: 7}}",
    )
    assert all(each.per_window for each in project.plan().stages.values())

    project.complete(window="2026-03-03")
    project.cli("backfill", "p.yaml", "--from", "2026-03-01", "--to", "2026-03-02")

    out = project.root / "out"
    assert {str(each.relative_to(out)): each.read_text().split()[1] for each in out.rglob("*.csv")} == {
        "dt=2026-03-01/a.csv": "1",
        "dt=2026-03-02/a.csv": "2",
        "dt=2026-03-03/a.csv": "3",
        "7.csv": "3",
    }
    assert "no file matches `in/2026/03/04/007.csv`" in project.error(window="2026-03-04")


def test_a_value_stays_in_its_segment_and_a_cursor_belongs_to_its_value(project):
    for name in ("a", "b"):
        project.write(f"in/{name}/rows.csv", "n\n1\n")
    project.pipeline(
        's: {acquire: {object: "in/{shop}/rows.csv", incremental: {cursor: n}}}',
        header="parameters: {shop: text}",
    )

    for value in ("..", "a/../b", "*", " "):
        assert "so it would name another place" in project.error(shop=value)
    project.complete(shop="a")
    assert "--keep-progress" in project.error(shop="b")
    project.cli("plan")


def test_other_braces_and_dollar_signs_are_part_of_the_name(project):
    project.write("{3F-25}$x{a}.csv", "n\n1\n")
    project.pipeline('s: {acquire: {object: "{3F-25}$x[{]a}.csv"}}')

    assert project.complete()["s"].counts.written == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dt=$window_start/a.csv", "write it in braces, like `{window_start:%Y-%m-%d}`"),
        ("$window_start_orders.csv", "`$window_start` is not replaced"),
        ("{window.start}/a.csv", "`{window.start}` is not replaced"),
        ("{window-end:%Y}.csv", "like `{window_end:%Y-%m-%d}`"),
        ("{params.year}.csv", "like `{year}`"),
        ("{year.csv", "like `{year}`"),
        ("{yaer}.csv", "unknown placeholder `{yaer}`; did you mean `year`?"),
        ("{year:%Y}.csv", "an integer's format is its width"),
        ("{window_start:%B}-{window_end}.csv", "a date's format is made of %Y"),
        ("{window_start:%Y}.csv", "with a `lookback` a run covers several periods"),
    ],
)
def test_what_would_name_the_wrong_file_is_refused(project, name, message):
    header = "parameters: {year: integer}\nschedule: {window: day, lookback: 2d}"
    project.pipeline(f's: {{acquire: {{object: "{name}"}}}}', header=header)

    (problem,) = project.problems()
    assert message in problem


@pytest.mark.parametrize(
    ("schedule", "format_", "is_refused"),
    [
        ("window: hour", "%Y-%m-%d", True),
        ("window: hour", "%Y-%m-%dT%H", False),
        ("window: hour, timezone: Europe/Berlin", "%Y-%m-%dT%H", True),
        ("window: hour, timezone: Europe/Berlin", "%Y-%m-%dT%H_%s", False),
        ("cron: '0 6,18 * * *'", "%Y-%m-%d", True),
        ("window: day", "%m-%d", True),
        ("window: month", "%Y-%m", False),
    ],
)
def test_a_name_that_two_windows_would_share_is_refused(project, schedule, format_, is_refused):
    project.pipeline(
        f"""
        s: {{transform: select $window_start as t}}
        out: {{publish: {{dataset: s, object: "{{window_start:{format_}}}.csv"}}}}
        """,
        header=f"schedule: {{{schedule}}}",
    )

    if is_refused:
        assert "which has the same name" in project.problems()[0]
    else:
        assert project.plan().stages["out"].per_window


def test_a_table_takes_no_placeholder_and_a_dated_file_may_not_join_a_source(project):
    project.write(
        "patternops.yaml", "profiles: {dev: {connections: {db: {type: sql, url: 'sqlite:///a.db'}}}}"
    )
    project.pipeline(
        """
        s: {acquire: {object: "in/{window_start:%Y}.csv"}}
        t: {publish: {dataset: s, to: db, object: "t{window_start:%Y}"}}
        u: {publish: {dataset: s, object: "in/{window_end:%Y}.csv"}}
        """
    )

    problems = "\n".join(project.problems())
    assert "placeholders are for files and endpoints" in problems
    assert "would overwrite or join what `s` acquires" in problems


def test_a_backfill_does_not_give_an_old_export_todays_rows(project):
    project.write("a.csv", "n\n1\n")
    stages = (
        's: {acquire: {object: a.csv}}\nout: {publish: {dataset: s, object: "out/{window_start:%Y%m%d}.csv"}}'
    )
    project.pipeline(stages, header=DAILY)
    project.complete(window="2026-03-01")
    project.write("a.csv", "n\n2\n")
    backfill = ("backfill", "p.yaml", "--from", "2026-03-01", "--to", "2026-03-01")

    done = project.cli(*backfill, status=1)
    assert "a backfill would give it today's" in " ".join((done.stdout + done.stderr).split())
    assert (project.root / "out/20260301.csv").read_text() == "n\n1\n"
    project.cli(*backfill, "--force")
    assert (project.root / "out/20260301.csv").read_text() == "n\n2\n"
