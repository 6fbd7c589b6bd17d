"""A real Prometheus scrapes `patternops metrics`, and is asked all that the generated files ask."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from datetime import timedelta
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from patternops_core.documentation.monitoring import _longest_gap
from tests.support import processes, services
from tests.support.project import COMMAND, Project, eventually

pytestmark = [pytest.mark.prometheus, pytest.mark.xdist_group("prometheus")]

OWNER = 'data {{ "team" }} <b>'
get = build_opener(ProxyHandler({})).open


class Prometheus:
    def __init__(self, project, url, exporter):
        self.project, self.url, self.exporter = project, url, exporter
        self.files = project.root / "site/monitoring"

    def ask(self, query, ahead=0):
        with get(
            f"{self.url}/api/v1/query?{urlencode({'query': query, 'time': time.time() + ahead})}"
        ) as answer:
            return json.load(answer)["data"]["result"]

    def values(self, query, label):
        return {each["metric"][label]: float(each["value"][1]) for each in self.ask(query)}

    def wait_for_a_scrape(self):
        def scraped(since=time.time()):  # noqa: B008
            with suppress(OSError):
                return self.ask(f"timestamp(pipeline_runs_total) > {since}")

        eventually(scraped)


def promtool(*arguments, **options):
    done = subprocess.run(
        [services.installed("promtool", "prometheus"), *arguments], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def write_project(project):
    project.write("in.csv", "n,email\n1,a@example.com\n2,b@example.com\nx,c@example.com\n")
    project.code("""
        from patternops_core import TransientError

        def flaky(context):
            if context.attempt <= 3:
                raise TransientError("not yet")
            return [{"email": "a@example.com"}]

        def copy(context):
            return context.inputs["raw"].table()
    """)
    project.pipeline(
        """
        raw: {acquire: {object: in.csv}, columns: {n: integer, email: {type: text, class: pii}}}
        flaky: {use: flaky, policy: {retry: {delay: 0s}}}
        strict: {transform: select n from raw, columns: {n: {type: integer, max: 0}}}
        absent: {acquire: {object: absent.csv}, policy: {on_failure: continue, retry: {max: 0}}}
        copied: {use: copy, inputs: [raw]}
        sent: {publish: {dataset: copied, object: out.csv}}
        """,
        header=f"owner: '{OWNER}'\nschedule: {{cron: '* * * * *'}}",
    )
    project.pipeline("s: {transform: select 1}", name="killed")


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    binary, data = services.installed("prometheus", "prometheus"), tmp_path_factory.mktemp("prometheus")
    project = Project(tmp_path_factory.mktemp("project"))
    write_project(project)
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, cwd=project.root, text=True, **options))
            stack.callback(process.kill)
            return process

        exporter = (
            start(COMMAND, "metrics", "--port", "0", stderr=subprocess.PIPE).stderr.readline().split()[-1]
        )
        project.pipeline("s: {transform: select 1}", name="unseen")
        project.cli("docs", ".", "--to", "site")
        job = {"job_name": "patternops", "static_configs": [{"targets": [exporter.split("/")[2]]}]}
        settings = {
            "global": {"scrape_interval": "1s"},
            "rule_files": [str(project.root / "site/monitoring/alerts.yml")],
            "scrape_configs": [job],
        }
        (data / "settings.yml").write_text(yaml.safe_dump(settings))
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        start(
            binary,
            f"--config.file={data}/settings.yml",
            f"--storage.tsdb.path={data}",
            f"--web.listen-address={address}",
            "--log.level=error",
        )
        server = Prometheus(project, f"http://{address}", exporter)
        server.wait_for_a_scrape()
        for _ in range(2):
            project.cli("run", "p.yaml", status=1)
        processes.killed(
            project.root, "patternops_core.runtime.lifecycle:commit", "before", "run", "killed.yaml"
        )
        server.wait_for_a_scrape()
        yield server


def test_counters_are_right_after_short_lived_retried_and_killed_tasks(prometheus):
    assert prometheus.values('pipeline_stage_executions_total{stage="flaky"} > 0', "status") == {
        "retrying": 6,
        "completed": 2,
    }
    assert prometheus.values("pipeline_stage_retries_total > 0", "stage") == {"flaky": 6}
    assert prometheus.values('pipeline_stage_duration_seconds_count{stage="flaky"}', "stage") == {"flaky": 8}
    assert prometheus.values('pipeline_stage_rows_total{stage="raw"}', "outcome") == {
        "read": 6,
        "written": 4,
        "quarantined": 2,
        "skipped": 0,
    }
    assert prometheus.values('pipeline_stage_failure_modes_total{stage="absent"} > 0', "mode") == {
        "continue": 2
    }
    # Only the scrape was there to resolve the killed one.
    assert prometheus.values('pipeline_runs_total{status="failed"}', "pipeline") == {"p": 2, "killed": 1}
    assert prometheus.values('pipeline_stage_failures_total{pipeline="killed"} > 0', "cause") == {
        "stopped": 1
    }
    assert prometheus.values(
        'increase(pipeline_runs_total{status="failed"}[1h]) >= 1', "pipeline"
    ).keys() == {"p", "killed"}
    assert prometheus.ask("resets(pipeline_stage_executions_total[1h]) > 0") == []


def test_the_text_passes_promtool_and_has_only_its_own_address(prometheus):
    with get(prometheus.exporter) as answer:
        promtool("check", "metrics", input=answer.read().decode())
    with pytest.raises(HTTPError, match="404") as refusal:
        get(prometheus.exporter.replace("/metrics", "/other"))
    refusal.value.close()


@pytest.mark.parametrize("board", ["all-pipelines", "p"])
def test_every_query_of_a_dashboard_returns_data(prometheus, board):
    panels = json.loads((prometheus.files / f"grafana/{board}.json").read_text())["panels"]

    largest = {}
    for panel in panels:
        (target,) = panel["targets"]
        found = prometheus.ask(target["expr"].replace("$__rate_interval", "15m").replace("$__range", "2d"))
        largest[panel["title"]] = max((float(each["value"][1]) for each in found), default=None)
        assert all(target["legendFormat"].strip("{}") in ("", *each["metric"]) for each in found)

    assert len(largest) == 15
    assert [
        title for title, value in largest.items() if not (value and value > 0) and title != "Runs completed"
    ] == []
    assert largest["Runs completed"] == 0


def test_every_rule_finds_its_stage_in_prometheus(prometheus):
    groups = {
        each["name"]: each["rules"]
        for each in yaml.safe_load((prometheus.files / "alerts.yml").read_text())["groups"]
    }

    def stages(rule, ahead=0):
        return {each["metric"].get("stage") for each in prometheus.ask(rule["expr"], ahead)}

    assert {rule["alert"]: stages(rule, ahead=150) for rule in groups["patternops.p"]} == {
        "PipelineStageFailed": {"absent"},
        "PipelineStageDenied": {"sent"},
        "PipelineBatchRejected": {"strict"},
        "PipelineStageRetrying": {"flaky"},
        "PipelineQuarantineGrowing": {"raw", "strict"},
        "PipelineMetricsMissing": set(),
        "PipelineStageStale": {"raw", "flaky", "copied"},
    }
    assert [rule["alert"] for rule in groups["patternops.unseen"] if stages(rule)] == [
        "PipelineMetricsMissing"
    ]


def test_the_rules_pass_promtool_and_fire_only_when_they_should(prometheus, tmp_path):
    def case(alert, series, quiet_at, fires_at, severity, summary, **labels):
        labels = {"pipeline": "p", "severity": severity, "owner": OWNER, **labels}
        fired = {"exp_labels": labels, "exp_annotations": {"summary": summary}}
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "alert_rule_test": [
                {"alertname": alert, "eval_time": quiet_at, "exp_alerts": []},
                {"alertname": alert, "eval_time": fires_at, "exp_alerts": [fired]},
            ],
        }

    def failing(alert, cause, summary):
        series = {
            f'pipeline_stage_failing{{pipeline="p",stage="{stage}",cause="{cause}"}}': "0 1 1 0"
            for stage in ("raw", "removed")
        }
        return case(alert, series, "3m", "2m", "critical", summary, stage="raw", cause=cause)

    raw = 'pipeline="p",stage="raw"'
    rows = {
        f'pipeline_stage_rows_total{{{raw},outcome="read"}}': "0+100x4",
        f'pipeline_stage_rows_total{{{raw},outcome="quarantined"}}': "0 5 10 60 110",
    }
    cases = [
        failing("PipelineStageFailed", "stopped", "p.raw failed (stopped)"),
        failing("PipelineStageDenied", "denial", "p.raw was denied by governance"),
        failing("PipelineBatchRejected", "quality", "p.raw had its batch rejected"),
        case("PipelineStageRetrying", {f"pipeline_stage_retries_total{{{raw}}}": "0 1 2 3 4"}, "1m", "4m", "warning", "p.raw was retried 3 times or more in an hour", stage="raw"),
        case("PipelineQuarantineGrowing", rows, "2m", "4m", "warning", "p.raw quarantined over a tenth of the rows that it read in an hour", stage="raw"),
        case("PipelineMetricsMissing", {'pipeline_runs_total{pipeline="p"}': "1 1", 'pipeline_runs_total{pipeline="killed"}': "1x30", 'pipeline_runs_total{pipeline="unseen"}': "1x30"}, "10m", "25m", "warning", "p has no metrics; see that `patternops metrics` is scraped"),
        case("PipelineStageStale", {f"pipeline_stage_last_success_timestamp_seconds{{{raw}}}": "0 60 60 60 60"}, "3m", "4m", "critical", "p.raw has not completed for two ticks", stage="raw"),
    ]  # fmt: skip
    rules = prometheus.files / "alerts.yml"
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": cases}))

    assert "19 rules found" in promtool("check", "rules", rules)
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "test.yml")


@pytest.mark.parametrize(
    ("cron", "hours"),
    [
        ("0 2 * * *", 24),
        ("* 0-9,23 * * *", 13 + 1 / 60),
        ("* 0-23 * * 1-5", 48 + 1 / 60),
        ("0 0 1 * *", 31 * 24),
        ("0 0 29 2 *", 1461 * 24),
    ],
)
def test_staleness_allows_for_the_schedules_longest_gap(cron, hours):
    assert _longest_gap(cron) == timedelta(hours=hours)
