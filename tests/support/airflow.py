"""A client for a running Airflow's REST API."""

import time
from contextlib import suppress
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from patternops_core.contracts.sandbox import ask
from tests.support.project import eventually


class Airflow:
    def __init__(self, sandbox, project):
        self.sandbox = sandbox
        self.project = project
        user, password = sandbox.login
        self.token = ask(f"{sandbox.url}/auth/token", {"username": user, "password": password})[
            "access_token"
        ]

    def call(self, path, body=None, tries=6):
        self.sandbox.check_alive()
        try:
            return ask(f"{self.sandbox.url}/api/v2/{path}", body, self.token)
        except HTTPError as error:
            # Airflow logs an action in its event loop, before it acts. On SQLite that times out if
            # another request holds the lock and needs the loop to commit. A backfill that meets the
            # lock is taken back, and answered with 503.
            if error.code not in (500, 503) or tries == 1:
                raise
        time.sleep(1)
        return self.call(path, body, tries - 1)

    def send(self, method, path):
        headers = {"Authorization": f"Bearer {self.token}"}
        request = Request(f"{self.sandbox.url}/api/v2/{path}", method=method, headers=headers)
        build_opener(ProxyHandler({})).open(request).close()

    def reparse(self, dag):
        token = self.call(f"dags/{dag}")["file_token"]
        # It may meet SQLite's lock, as `call` explains. The file is parsed again in half a minute anyway.
        with suppress(HTTPError):
            self.send("PUT", f"parseDagFile/{token}")

    def find(self, path):
        try:
            return self.call(path)
        except HTTPError as error:
            if error.code != 404:
                raise
            return None

    def trigger(self, dag, run_id, logical_date=None, **conf):
        eventually(lambda: self.find(f"dags/{dag}"))
        self.call(f"dags/{dag}/dagRuns", {"dag_run_id": run_id, "logical_date": logical_date, "conf": conf})

    def runs(self, dag):
        return (self.find(f"dags/{dag}/dagRuns") or {"dag_runs": []})["dag_runs"]

    def ended(self, dag, **wanted):
        """Wait for a run with these fields to end."""
        return eventually(
            lambda: next(
                (
                    run
                    for run in self.runs(dag)
                    if run["state"] in ("success", "failed") and wanted.items() <= run.items()
                ),
                None,
            )
        )

    def run(self, dag, run_id, **arguments):
        self.trigger(dag, run_id, **arguments)
        return self.ended(dag, dag_run_id=run_id)

    def tasks(self, dag, run_id):
        instances = self.call(f"dags/{dag}/dagRuns/{quote(run_id)}/taskInstances")["task_instances"]
        return {each["task_id"]: each for each in instances}
