"""The tab, on a real API server. The installed auth manager has no rights by DAG, so a subclass adds them."""

import json
import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from patternops_core.contracts.sandbox import ask
from tests.support.browser import CHROMIUM, log_in_to_airflow, open_page
from tests.support.pages import text_of
from tests.support.project import Project, eventually

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("airflow_tab")]

PASSWORDS = dict.fromkeys(("admin", "guest", "no_logs"), "for-this-test")
RIGHTS = """
    from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

    class ByDag(SimpleAuthManager):
        def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
            if user.username == "no_logs":
                return getattr(access_entity, "name", "") != "TASK_LOGS"
            return user.username == "admin" or getattr(details, "id", None) == "host"
"""
OTHER_DAGS = """
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG
    from patternops_airflow import build_task_group

    with DAG("host") as host:
        build_task_group("orders.yaml")
    with DAG("plain") as plain:
        EmptyOperator(task_id="nothing")
"""
# One process, since most of what an Airflow command takes is its start.
SET_UP = """
import sys
from airflow.cli.cli_parser import get_parser

for command in (["db", "migrate"], ["dags", "reserialize"], ["dags", "test", "host"], ["dags", "test", "orders"],
                ["dags", "test", "versioned", "--bundle-name", "git"]):
    if command[-1] == "orders":
        open(sys.argv[1], "w").write("id,amount\\n1,-5\\n2,-6\\n3,7\\n")
    arguments = get_parser().parse_args(command)
    try:
        arguments.func(arguments)
    except SystemExit:
        pass
"""


def git_bundle(repository, home):
    """The list of bundles, with a repository whose pipeline keeps its data in a place that lasts."""
    repository.write("patternops.yaml", f"profiles: {{a: {{home: '{home}'}}}}")
    repository.pipeline("s: {transform: select 1 as n}", name="versioned")
    git = ["git", "-C", repository.root, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Begin"]):
        subprocess.run([*git, *command], check=True)
    kinds = {
        "dags-folder": ("airflow.dag_processing.bundles.local.LocalDagBundle", {}),
        "git": (
            "airflow.providers.git.bundles.git.GitDagBundle",
            {"repo_url": str(repository.root), "tracking_ref": "main"},
        ),
    }
    return json.dumps(
        [{"name": name, "classpath": path, "kwargs": more} for name, (path, more) in kinds.items()]
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project, home = Project(tmp_path_factory.mktemp("dags")), Project(tmp_path_factory.mktemp("home"))
    source = project.write("orders.csv", "id,amount\n1,5\n")
    project.pipeline(
        "received: {acquire: {object: orders.csv}, columns: {amount: {type: integer, min: 0}}}", name="orders"
    )
    project.write("others.py", OTHER_DAGS)
    home.write("rights.py", RIGHTS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    settings = {
        "CORE__DAGS_FOLDER": project.root,
        "CORE__AUTH_MANAGER": "rights.ByDag",
        "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,guest:viewer,no_logs:viewer",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": home.write("passwords.json", json.dumps(PASSWORDS)),
        "DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": home.root / "bundles",
        "DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": git_bundle(
            Project(tmp_path_factory.mktemp("repository")), home.root / "data"
        ),
        "API__HOST": "127.0.0.1",
        "API__PORT": port,
        "API__BASE_URL": url,
    }
    environment = os.environ | {f"AIRFLOW__{key}": str(value) for key, value in settings.items()}
    environment |= {"AIRFLOW_HOME": str(home.root), "PYTHONPATH": str(home.root)}
    with (home.root / "output.log").open("w") as log:
        options = {"env": environment, "stdout": log, "stderr": log}
        subprocess.run([sys.executable, "-c", SET_UP, source], check=True, **options)
        process = subprocess.Popen(
            [sys.executable, "-m", "airflow", "api-server", "--apps", "core"], **options
        )

    def token(user):
        assert process.poll() is None, (home.root / "output.log").read_text()[-3000:]
        try:
            return ask(f"{url}/auth/token", {"username": user, "password": PASSWORDS[user]})["access_token"]
        except OSError:
            return None

    def get(path, user):
        headers = {"Authorization": f"Bearer {token(user) if user in PASSWORDS else user}"} if user else {}
        try:
            with build_opener(ProxyHandler({})).open(
                Request(f"{url}/patternops/{path}", headers=headers)
            ) as answer:
                return answer.status, text_of(answer.read().decode())
        except HTTPError as error:
            return error.code, error.read().decode()

    try:
        eventually(lambda: token("admin"))
        failed, hosted = (run.run_id for run in project.history())
        yield SimpleNamespace(
            url=url,
            login=("admin", PASSWORDS["admin"]),
            get=get,
            project=project,
            bundles=home.root / "bundles",
            failed=failed,
            hosted=hosted,
        )
    finally:
        process.terminate()
        process.wait()


def test_it_shows_what_failed_why_and_what_was_quarantined(server):
    status, text = server.get("dags/orders", "admin")

    assert status == 200
    assert "received failed Why 2 of 3 rows were quarantined (amount.min: 2)" in text
    assert "halt the same rows would breach again" in text
    assert (
        "2 of 3 rows quarantined amount.min 2 patternops quarantine list orders.yaml --stage received" in text
    )
    assert "File and line Reasons orders.csv:2 amount.min orders.csv:3 amount.min" in text
    assert server.failed in text


@pytest.mark.parametrize(
    ("user", "refusal"), [(None, 401), ("no-token", 403), ("guest", 403), ("no_logs", 403)]
)
def test_it_is_only_for_those_who_may_read_the_dag_and_its_logs(server, user, refusal):
    status, text = server.get("dags/orders", user)

    assert (status, "amount" in text) == (refusal, False)


def test_a_dag_shows_only_its_own_runs_of_a_shared_pipeline(server):
    status, text = server.get("dags/host", "guest")

    assert (status, server.hosted in text, server.failed in text) == (200, True, False)
    assert server.get(f"dags/host?{urlencode({'run': server.failed})}", "guest")[0] == 404
    assert server.get("dags/~?dag_id=host", "guest")[0] == 403


def test_it_says_why_there_is_nothing_to_show(server):
    assert "This DAG runs no PatternOps pipeline." in server.get("dags/plain", "admin")[1]
    assert server.get("dags/unknown", "admin")[0] == 404
    file = server.project.root / "orders.yaml"
    away = file.rename(file.with_suffix(".away"))
    try:
        assert f"The API server cannot use {file}" in server.get("dags/orders", "admin")[1]
    finally:
        away.rename(file)


@pytest.mark.parametrize(
    ("name", "content", "shown"),
    [
        (
            "orders.yaml",
            "pipeline: orders\nstages:\n  s: {acquire: a.csv, colums: {}}",
            "unknown key `colums`",
        ),
        ("orders.yaml", "pipeline: orders\nstages: {{", "not valid YAML"),
        ("patternops.yaml", "profiles: {a: {state: hunter2}}", "the profile is wrong here"),
    ],
)
def test_a_definition_error_is_shown_as_such_above_the_past_run(server, name, content, shown):
    file = server.project.root / "orders.yaml"
    before = file.read_text()
    broken = server.project.write(name, content)
    try:
        status, text = server.get("dags/orders", "admin")
    finally:
        broken.unlink()
        file.write_text(before)

    assert (status, shown in text, "hunter2" in text) == (200, True, False)
    assert "orders failed The definition cannot be used" in text
    # Only the profile says where the record is.
    assert ("received failed Why 2 of 3 rows" in text) == (name == "orders.yaml")


def test_a_run_stays_readable_when_a_git_bundles_folders_have_been_deleted(server):
    shutil.rmtree(server.bundles / "git")

    status, text = server.get("dags/versioned", "admin")

    assert (status, "versioned completed Run manual__" in text, "cannot" in text) == (200, True, False)


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_dags_page_and_a_runs_page_have_the_tab(server):
    with open_page() as page:
        log_in_to_airflow(page, server)
        for path in ("dags/orders", f"dags/orders/runs/{quote(server.failed)}"):
            page.goto(f"{server.url}/{path}")
            page.get_by_role("link", name="PatternOps").click()

            assert page.frame_locator("iframe").locator(".alarm h3").inner_text() == "received failed"


def test_loading_the_plugin_loads_no_page():
    check = (
        "import sys, patternops_airflow.plugin; print([each for each in sys.modules if 'patternops' in each])"
    )
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout

    assert "patternops_airflow.plugin" in loaded
    assert not any(name in loaded for name in ("pages", "documentation", "runtime", "compiler"))
