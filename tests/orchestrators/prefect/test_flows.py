"""Against Prefect's real server and runner, as `patternops up prefect` starts them. Run `make test-prefect`.

The server's database is PostgreSQL, as in production: on SQLite it can stop answering for a minute.
"""

import asyncio
import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import UTC, datetime, time, timedelta
from importlib import import_module
from zoneinfo import ZoneInfo

import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.sandbox import ask
from patternops_core.runtime.secrets import Secrets
from patternops_core.services.setup.sandbox import start_sandbox
from tests import test_docs
from tests.support import scenarios
from tests.support.api import Api, Reply
from tests.support.pooled import CountingApi, pooled_pipeline
from tests.support.project import REPOSITORY, Project, eventually

pytest.importorskip("prefect", reason="run `make test-prefect`")

import asyncpg
from prefect import get_client
from prefect.blocks.system import Secret
from prefect.flow_engine import run_flow
from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, temporary_settings

from patternops_prefect import build_flow, load_deployments
from patternops_prefect.tasks import block_secret

pytestmark = pytest.mark.prefect

BERLIN = ZoneInfo("Europe/Berlin")
# Hours away, so that no run starts by itself.
NIGHTLY_HOUR = 6 if datetime.now(BERLIN).hour > 11 else 18


async def execute(url, sql):
    connection = await asyncpg.connect(url)
    try:
        return [row[0] for row in await connection.fetch(sql)]
    finally:
        await connection.close()


class Server:
    def __init__(self, project, sandbox, database):
        self._database = database
        self.project, self.folder, self.api = project, sandbox.folder, f"{sandbox.url}/api"

    def ask(self, path, body=None):
        return ask(f"{self.api}/{path}", body)

    def runs(self, flow):
        wanted = {"flows": {"name": {"any_": [flow]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return self.ask("flow_runs/filter", wanted)

    def launch(self, deployment, **parameters):
        found = self.ask(f"deployments/name/{deployment}")
        return self.ask(f"deployments/{found['id']}/create_flow_run", {"parameters": parameters})

    def start_now(self, run, name):
        """As the UI's buttons do."""
        state = {
            "type": "SCHEDULED",
            "name": name,
            "state_details": {"scheduled_time": datetime.now(UTC).isoformat()},
        }
        assert self.ask(f"flow_runs/{run['id']}/set_state", {"state": state})["status"] == "ACCEPT"

    def ended(self, run):
        def final():
            now = self.ask(f"flow_runs/{run['id']}")
            return now["state_type"] in ("COMPLETED", "FAILED") and now

        return eventually(final)

    def tasks(self, run_id, count):
        """By name. The server records them a little after they have ended."""

        def recorded():
            found = self.ask("task_runs/filter", {"flow_runs": {"id": {"any_": [run_id]}}})
            ended = [each for each in found if each["state_type"] in ("COMPLETED", "FAILED")]
            return len(ended) >= count and {each["name"]: each for each in found}

        return eventually(recorded)

    def whole_database(self):
        (text,) = asyncio.run(
            execute(self._database, "select schema_to_xml('public', false, false, '')::text")
        )
        return text

    def log(self, run_id):
        found = self.ask("logs/filter", {"logs": {"flow_run_id": {"any_": [run_id]}}})
        return "\n".join(each["message"] for each in found)


@pytest.fixture(scope="module")
def server(tmp_path_factory, postgres_server):
    project = scenarios.scenario_project(tmp_path_factory.mktemp("prefect v3.7"))
    project.write("broken.yaml", "pipeline: broken\nstages:\n  s: {transform: select 1, colums: {}}\n")
    project.pipeline(
        """
        added: {transform: "select $window_start as opens, $window_end as closes", write: append}
        killed: {use: killed_once, after: [added], write: append, policy: {retry: {delay: 0s}}}
        """,
        name="nightly",
        header=f"schedule: {{cron: '30 {NIGHTLY_HOUR} * * *', timezone: Europe/Berlin, window: day, catch_up: none}}",
    )
    project.pipeline(
        """
        added: {transform: select 1 as n, write: append}
        late: {acquire: {object: late.csv}, after: [added], columns: {n: integer}, policy: {retry: {delay: 0s}}}
        """,
        name="fixed",
    )
    project.pipeline(
        "s: {transform: from fixed.late}", name="follower", header="schedule: {after: [fixed.late]}"
    )
    project.pipeline("s: {transform: select $window_start::date as day}", name="days")
    project.pipeline(
        "s: {transform: from days.s, write: {mode: window, column: day}}",
        name="all_days",
        header="schedule: {after: [days.s]}",
    )
    database = f"{postgres_server['url']}/prefect_{secrets.token_hex(4)}"
    asyncio.run(
        execute(f"{postgres_server['url']}/postgres", f"create database {database.rpartition('/')[2]}")
    )
    url = database.replace("postgresql:", "postgresql+asyncpg:")
    project.write(".patternops/.up/prefect/prefect.toml", f"server.database.connection_url = '{url}'")
    with start_sandbox("prefect", project.root, port=0) as sandbox:
        server = Server(project, sandbox, database)
        with temporary_settings({PREFECT_API_URL: server.api}):
            Secret(value={"path": "out", "password": scenarios.SECRET_PASSWORD}).save("outbox")
            yield server


@pytest.fixture
def project(tmp_path):
    return scenarios.scenario_project(tmp_path / "project")


def call(project, name, **parameters):
    """The final state of a flow run in this process, and its id."""
    state = build_flow(project.root / f"{name}.yaml")(**parameters, return_state=True)
    return state, str(state.state_details.flow_run_id)


def state_names(tasks):
    return {name: task["state_name"] for name, task in tasks.items()}


def test_same_rows_everywhere_as_under_the_local_runner(server, project, tmp_path):
    local = scenarios.scenario_project(tmp_path / "local")
    local.complete("parity", window=scenarios.PARITY_DAY, factor="1.5")

    state, run_id = call(project, "parity", window_start=scenarios.PARITY_DAY, factor="1.5")

    assert state.is_completed()
    assert scenarios.parity_state(project) == scenarios.parity_state(local)
    (record,) = project.history(run_id)
    assert (record.orchestrator, record.window) == ("prefect", local.history()[0].window)
    tasks = server.tasks(run_id, 3)
    assert [each["id"] for each in tasks["in_window"]["task_inputs"]["wait_for"]] == [tasks["visits"]["id"]]


def test_a_transient_error_is_retried_by_prefect_with_the_policys_delays(server, project):
    project.pipeline("s: {use: flaky, with: {failures: 2}, policy: {retry: {backoff: linear, delay: 1s}}}")

    state, run_id = call(project, "p")

    assert state.is_completed()
    assert project.column("select attempt from p.s") == [3]
    assert server.tasks(run_id, 1)["s"]["run_count"] == 3
    eventually(lambda: "Finished in state" in server.log(run_id))
    assert "Retry 1/3 will start 1.0 second(s)" in server.log(run_id)
    assert "Retry 2/3 will start 2.0 second(s)" in server.log(run_id)
    waits = scenarios.retry_waits(project.history()[0])
    assert [(decided, waited >= decided) for decided, waited in waits] == [(1, True), (2, True)]


def test_a_terminal_error_is_not_retried(server, project):
    state, run_id = call(project, "terminal")

    assert state.is_failed()
    assert "this will never work" in state.message
    (task,) = server.tasks(run_id, 1).values()
    assert (task["name"], task["state_name"], task["run_count"]) == ("doomed", "Failed", 1)
    assert scenarios.statuses(project.history()[0]) == {"doomed": "failed", "reader": "skipped"}


def test_fail_soft_behaves_as_it_does_locally(server, project):
    state, run_id = call(project, "soft")

    assert state.is_completed()
    (record,) = project.history()
    assert (record.status, scenarios.statuses(record)) == ("completed", scenarios.FAIL_SOFT_OUTCOME)
    assert state_names(server.tasks(run_id, 6)) == {
        name: {"completed": "Completed", "failed": "FailedSoft"}[status]
        for name, status in scenarios.FAIL_SOFT_OUTCOME.items()
        if status != "skipped"
    }


def test_a_scheduled_run_gets_its_ticks_window_and_is_retried_when_killed(server):
    run = eventually(lambda: server.runs("nightly")[1:])[0]
    tick = datetime.fromisoformat(run["expected_start_time"]).astimezone(BERLIN)

    server.start_now(run, "Scheduled")

    assert server.ended(run)["state_name"] == "Completed"
    assert (tick.hour, tick.minute) == (NIGHTLY_HOUR, 30)
    midnights = [datetime.combine(tick.date() - timedelta(days), time(), BERLIN) for days in (1, 0)]
    assert server.project.rows("select opens, closes from nightly.added") == [tuple(midnights)]
    assert server.project.rows("select attempt, _run_id from nightly.killed") == [(2, run["id"])]
    assert "Crashed" in [each["name"] for each in server.ask(f"flow_run_states/?flow_run_id={run['id']}")]


def test_a_retried_flow_run_appends_nothing_twice_and_starts_what_follows_it(server):
    project = server.project
    project.write("late.csv", "n\nseven\n")
    run = server.launch("fixed/dev")
    # Until its process has gone, the runner would take the exit status for the retry's.
    eventually(lambda: "exited with status code: 1" in (server.folder / "runner.log").read_text())
    failed = server.ended(run)
    assert (failed["state_name"], failed["run_count"], server.runs("follower")) == ("Failed", 1, [])

    project.write("late.csv", "n\n7\n")
    server.start_now(run, "AwaitingRetry")

    assert server.ended(run)["state_name"] == "Completed"
    assert project.rows("select n, _run_id from fixed.added") == [(1, run["id"])]
    assert project.history(run["id"])[0].status == "completed"
    (follower,) = eventually(lambda: server.runs("follower"))
    assert server.ended(follower)["state_name"] == "Completed"
    assert project.column("select n from follower.s") == [7]


def test_a_follower_covers_the_window_of_the_run_that_started_it(server):
    server.launch("days/dev", window_start="2025-03-01")

    (follower,) = eventually(lambda: server.runs("all_days"))

    assert server.ended(follower)["state_name"] == "Completed"
    assert server.project.column("select day::text from all_days.s") == ["2025-03-01"]


def test_protected_values_do_not_leak_into_prefects_logs_or_database(server):
    run = server.launch("leaky/dev")

    assert server.ended(run)["state_name"] == "Failed"
    tasks = server.tasks(run["id"], 12)
    eventually(lambda: "Flow run encountered an exception" in server.log(run["id"]))
    log = server.log(run["id"])
    assert "dialling with ${orchestrator:outbox:password}" in log
    assert "A failing row" in log
    stored = server.whole_database()
    assert "A failing row" in stored
    scenarios.assert_nothing_leaked(server.project, log + json.dumps(tasks) + stored)


def test_the_sandbox_deploys_to_a_sqlite_of_its_own(tmp_path):
    project = Project(tmp_path)
    project.pipeline("s: {transform: select 1 as n}")

    with start_sandbox("prefect", project.root, port=0) as sandbox:
        assert (sandbox.folder / "prefect.db").exists()
        assert ask(f"{sandbox.url}/api/deployments/name/p/default")["status"]


@pytest.mark.parametrize(("kind", "ending"), [("kubernetes", "Failed"), ("process", "Completed")])
def test_a_work_pool_of_containers_cannot_keep_data_on_their_disks(server, tmp_path, kind, ending):
    project = Project(tmp_path)
    path = project.pipeline("s: {transform: select 1 as n}", name=f"on_{kind}")
    server.ask("work_pools/", {"name": kind, "type": kind})
    (deployment,) = load_deployments(path)
    with get_client(sync_client=True) as client:
        run = client.create_flow_run_from_deployment(deployment.apply(work_pool_name=kind))

    state = run_flow(build_flow(path), run, return_type="state")  # As the pool's worker would.

    assert (state.name, "shared_disk: true" in (state.message or "")) == (ending, ending == "Failed")
    assert (tmp_path / ".patternops").exists() == (ending == "Completed")


def test_max_concurrent_holds_across_flow_runs(server, tmp_path):
    project = Project(tmp_path)
    with CountingApi() as api, ThreadPoolExecutor() as threads:
        pool = pooled_pipeline(project, api.url, 1)
        for name in "xy":
            project.pipeline(f"s: {{acquire: {{from: api, object: {name}}}}}", name=name)
        runs = [threads.submit(copy_context().run, call, project, name) for name in "xy"]

        assert [each.result()[0].name for each in runs] == ["Completed", "Completed"]
    assert (len(api.requests), api.most_at_once) == (2, 1)
    limit = server.ask(f"v2/concurrency_limits/{pool.name}")
    assert (limit["limit"], limit["active_slots"]) == (1, 0)


def test_parameters_keep_their_types_whatever_their_names(server, project):
    declared = "parameters: {from: date, wait_for: {type: boolean, default: false}, schema: {type: integer, default: 3}}"
    project.pipeline("s: {transform: 'select $from as a, $wait_for as b, $schema as c'}", header=declared)

    form = build_flow(project.root / "p.yaml").parameters
    assert {name: each["type"] for name, each in form.properties.items()} == {
        "from_": "string",
        "wait_for_": "boolean",
        "schema": "integer",
        "force": "boolean",
    }
    assert form.required == ["from_"]
    assert call(project, "p", from_="2026-01-31", wait_for_=True)[0].is_completed()
    assert project.rows("select a::text, b, c from p.s") == [("2026-01-31", True, 3)]
    assert "the parameter `from` is wrong" in call(project, "p", from_="soon")[0].message


def test_force_recomputes_a_stage_that_would_be_reused(server, project):
    project.pipeline("s: {transform: select 1 as n}")

    _, first = call(project, "p")
    call(project, "p")
    assert project.column("select _run_id from p.s") == [first]
    _, forced = call(project, "p", force=True)
    assert project.column("select _run_id from p.s") == [forced]


def test_secrets_come_from_blocks_as_they_were_written(server, tmp_path):
    Secret(value="1.10").save("plain-word")
    blocks = Secrets(tmp_path, block_secret)

    assert blocks.resolve(["${orchestrator:Plain_word}", "${orchestrator:outbox:path}"]) == ["1.10", "out"]
    with pytest.raises(TerminalError, match="no Secret block `nope`; add it"):
        blocks.resolve("${orchestrator:nope}")
    with pytest.raises(TerminalError, match="`plain-word` has no `host`"):
        blocks.resolve("${orchestrator:plain_word:host}")


def test_the_examples_in_the_docs_work(tmp_path, monkeypatch, request):
    test_docs.test_examples_work(
        REPOSITORY / "docs/reference/prefect.md", Project(tmp_path), monkeypatch, request
    )


def test_a_deployment_of_its_own_finds_a_pipeline_late_and_the_recovery_links_to_the_run(
    server, tmp_path, monkeypatch
):
    project, ui = Project(tmp_path), server.api.removesuffix("/api")
    project.write("patternops.yaml", "profiles: {a: {telemetry: [{type: webhook, url: '${env:HOOK}'}]}}")
    project.pipeline(
        "s: {transform: select 1 as n}",
        header="schedule: {cron: '45 6 * * *', start: 2020-01-01, late_after: 90m}",
    )
    _, checker = load_deployments(project.root)
    module, _, name = checker.entrypoint.rpartition(".")

    with Api() as hook, temporary_settings({PREFECT_UI_URL: ui}):
        hook.answer = lambda request: Reply({})
        monkeypatch.setenv("HOOK", hook.url)
        checked = getattr(import_module(module), name)(return_state=True)
        _, run_id = call(project, "p")

    assert (checker.flow_name, checker.schedules[0].schedule.cron) == ("p.late", "15 * * * *")
    assert checked.message.startswith("late")
    late, recovered = (json.loads(each.body) for each in hook.requests)
    assert (late["event"], late["link"]) == ("late", f"{ui}/flows/flow/{server.ask('flows/name/p')['id']}")
    assert (recovered["event"], recovered["link"]) == ("recovered", f"{ui}/runs/flow-run/{run_id}")
