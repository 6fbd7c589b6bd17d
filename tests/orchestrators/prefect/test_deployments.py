"""What a pipeline's deployment holds, which needs no server. Run `make test-prefect`."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from patternops_core.contracts.results import StageResult
from patternops_core.definition.problems import DefinitionError
from patternops_core.policy.ticks import Ticks
from tests.support.project import Project

pytest.importorskip("prefect", reason="run `make test-prefect`")

from prefect.client.schemas.objects import CreatedBy, FlowRun
from prefect.events import Resource
from prefect.server.schemas.schedules import CronSchedule, RRuleSchedule

from patternops_prefect import automation, build_flow, load_deployments

pytestmark = pytest.mark.prefect


def is_run(schedule, slug, due, run_count=1):
    run = FlowRun.model_construct(
        created_by=CreatedBy(type="SCHEDULE", display_value=slug), run_count=run_count
    )
    return automation.reason_to_pass_over(schedule, run, due) is None


@pytest.mark.parametrize(
    ("cron", "zone"),
    [
        ("30 2 * * *", "Europe/Berlin"),
        ("0 * * * *", "Europe/Berlin"),
        ("0 0 * * *", "America/Santiago"),
        ("*/20 1-3 * * *", "Australia/Lord_Howe"),
    ],
)
def test_prefects_schedules_run_each_of_the_cores_ticks_once_when_the_clock_changes(project, cron, zone):
    project.pipeline(
        "s: {transform: select 1 as n}", header=f"schedule: {{cron: '{cron}', timezone: {zone}}}"
    )
    schedule, ticks = project.plan().definition.schedule, Ticks(cron, zone)
    servers = {
        each.slug: CronSchedule(cron=each.cron, timezone=each.timezone)
        if each.cron
        else RRuleSchedule(rrule=each.rrule, timezone=each.timezone)
        for each in automation.schedules(schedule)
    }
    days = [datetime.now(UTC) + timedelta(days) for days in range(3, 380)]
    offsets = [day.astimezone(ZoneInfo(zone)).utcoffset() for day in days]
    changes = [day for day, before, after in zip(days, offsets, offsets[1:], strict=False) if before != after]
    assert len(changes) >= 2

    for change in changes:
        start, end = change - timedelta(1), change + timedelta(2)
        made = [
            (slug, datetime.fromtimestamp(due.timestamp(), UTC))
            for slug, each in servers.items()
            for due in each._get_dates_generator(start=start, end=end)
        ]
        expected = [ticks.after(start)]
        while (tick := ticks.after(expected[-1])) <= end:
            expected.append(tick)
        assert sorted(due for slug, due in made if is_run(schedule, slug, due)) == expected


@pytest.mark.parametrize(
    ("keys", "days_late", "runs"),
    [
        ("catch_up: none", 0, False),
        ("catch_up: latest", 0, True),
        ("catch_up: latest", 1, False),
        ("catch_up: latest, start: 2999-01-01", 0, False),
    ],
)
def test_a_late_run_follows_catch_up_and_start(project, keys, days_late, runs):
    tick = (datetime.now(UTC) - timedelta(days_late, hours=3)).replace(minute=0, second=0, microsecond=0)
    project.pipeline(
        "s: {transform: select 1 as n}", header=f"schedule: {{cron: '0 {tick.hour} * * *', {keys}}}"
    )

    assert is_run(project.plan().definition.schedule, "cron", tick) == runs
    assert is_run(project.plan().definition.schedule, "cron", tick, run_count=2), "a retry is always run"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("on_arrival: true", "cannot watch for arrivals"),
        ("cron: '0 0 * * *', start: 2026-01-01, catch_up: all", "no runs for past ticks"),
    ],
)
def test_a_schedule_that_prefect_cannot_keep_is_refused(tmp_path, caplog, keys, expected):
    project = Project(tmp_path)
    project.pipeline("s: {acquire: {object: '*.csv', incremental: files}}", header=f"schedule: {{{keys}}}")
    project.pipeline("s: {transform: select 1 as n}", name="valid")

    with pytest.raises(DefinitionError, match=rf"p\.yaml:2:\d+: .*{expected}"):
        load_deployments(tmp_path)
    assert [each.flow_name for each in load_deployments(tmp_path, skip_broken=True)] == ["valid"]
    assert expected in caplog.text


def test_stages_that_are_placed_in_zones_are_refused(tmp_path):
    project = Project(tmp_path)
    project.write("patternops.yaml", "profiles: {dev: {shared_disk: true, zones: {east: {capacity: 1}}}}")
    file = project.pipeline("s: {transform: select 1 as n}")

    for load in (build_flow, load_deployments):
        with pytest.raises(DefinitionError, match="use a profile without `zones`"):
            load(file)


def test_a_follower_waits_only_for_commits_under_its_own_profile(tmp_path, monkeypatch):
    project, emitted = Project(tmp_path), []
    project.write("patternops.yaml", "{default: dev, profiles: {dev: {}, eu/prod: {}}}")
    project.pipeline("s: {transform: select 1 as n}")
    file = project.pipeline("s: {transform: from p.s}", name="q", header="schedule: {after: [p.s]}")
    monkeypatch.setattr(automation, "emit_event", lambda name, resource, payload: emitted.append(resource))
    automation.announce(
        project.plan(), "p.s", StageResult(pipeline="p", stage="s", run_id="r", status="completed")
    )

    found = [load_deployments(file, profile=each)[0] for each in ("dev", "eu/prod")]

    assert {
        each.name: each.triggers[0].triggers[0].match.matches(Resource(emitted[0])) for each in found
    } == {"dev": True, "eu-prod": False}


def test_a_renamed_parameter_does_not_take_anothers_name(tmp_path):
    file = Project(tmp_path).pipeline(
        "s: {transform: select 1 as n}", header="parameters: {from: date, from_: text, force: date}"
    )

    form = build_flow(file).parameters
    assert (form.required, form.properties["force_"]["type"]) == (["from__", "from_", "force"], "boolean")


def test_a_range_of_one_is_not_read_as_every_hour(tmp_path):
    project = Project(tmp_path)
    project.pipeline("s: {transform: select 1 as n}", header="schedule: {cron: '1-3 5-5/2 * * *'}")

    assert automation.schedules(project.plan().definition.schedule)[0].cron == "1,2,3 5 * * *"
