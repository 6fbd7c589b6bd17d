"""Airflow, with Celery workers in the office and Edge workers in the plant."""

import json
import secrets
from types import SimpleNamespace

from patternops_core.contracts.sandbox import ask
from tests.orchestrators.cluster.servers import free_port
from tests.support.airflow import Airflow

EDGE = "airflow.providers.edge3.executors.EdgeExecutor"


class OnAirflow:
    def __init__(self, company):
        self.company, self.control = company, company.control
        host = company.servers.plant.outside
        port, password = free_port(host), secrets.token_hex(12)
        self.url, self.login = f"http://{host}:{port}", ("admin", password)
        broker = f"{company.servers.redis['url']}/0"
        celery = {
            "CELERY__BROKER_URL": broker,
            "CELERY__RESULT_BACKEND": broker,
            "CELERY__OPERATION_TIMEOUT": 60,
            "CELERY__SYNC_PARALLELISM": 1,
        }
        edge = {
            "EDGE__API_URL": f"{self.url}/edge_worker/v1/rpcapi",
            "EDGE__JOB_POLL_INTERVAL": 1,
            "API_AUTH__JWT_LEEWAY": 120,
            "API_AUTH__JWT_SECRET": secrets.token_hex(64),
        }
        passwords = self.control.folder / "passwords.json"
        passwords.write_text(json.dumps(dict([self.login])))
        # Only the control side is given Airflow's database, and a worker knows of no executor but its own.
        settings = {
            "office": celery | {"CORE__EXECUTOR": "CeleryExecutor"},
            "plant": edge | {"CORE__EXECUTOR": EDGE},
            None: {
                **celery,
                **edge,
                "CORE__EXECUTOR": f"CeleryExecutor,{EDGE}",
                "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
                "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": passwords,
                "DATABASE__SQL_ALCHEMY_CONN": company.records.url.replace("://", "+psycopg2://"),
                "API__HOST": host,
                "API__PORT": port,
                "API__BASE_URL": self.url,
                "EDGE__API_ENABLED": True,
                "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 3600,
                "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": 300,
                "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": 15,
                "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": 2,
            },
        }
        for machine in company.machines:
            own = settings[machine.zone] | {
                "CORE__DAGS_FOLDER": company.copy_project(machine),
                "CORE__DAGBAG_IMPORT_TIMEOUT": 300,
                "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
                "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
                "CORE__LOAD_EXAMPLES": False,
                "WORKERS__EXECUTION_API_TIMEOUT": 60,
                "WORKERS__MIN_HEARTBEAT_INTERVAL": 2,
            }
            machine.variables |= {f"AIRFLOW__{key}": value for key, value in own.items()}

    def start(self):
        # Log servers would listen on every interface.
        self._start_workers(
            "office", "celery", lambda name: ["--skip-serve-logs", "--without-mingle", "--without-gossip"]
        )
        self.control.run("migrate", "airflow", "db", "migrate")
        self.control.start("api-server", "airflow", "api-server")
        self.control.start("scheduler", "airflow", "scheduler", "--skip-serve-logs")
        self.control.start("dag-processor", "airflow", "dag-processor")
        self.company.wait_for(self._answers)
        self._start_workers("plant", "edge", lambda name: ["--edge-hostname", name])
        server = SimpleNamespace(url=self.url, login=self.login, check_alive=self.company.check_alive)
        self.api = Airflow(server, self.company.project)
        self.api.trigger("usage", "r")

    def notice_deaths(self):
        """Its scheduler does, when the heartbeats stop."""

    def waiting_for_a_slot(self):
        return [name for name, task in self.api.tasks("usage", "r").items() if task["state"] == "scheduled"]

    def has_ended(self):
        return self._state() in ("success", "failed")

    def outcome(self):
        tasks, pools = self.api.tasks("usage", "r"), self.api.call("pools")["pools"]
        return SimpleNamespace(
            succeeded=self._state() == "success",
            queues={name: task["queue"] for name, task in tasks.items()},
            pools={each["name"]: each["slots"] for each in pools if each["name"] != "default_pool"},
            tasks=tasks,
        )

    def _state(self):
        ((state,),) = self.company.records.rows("select state from dag_run")
        return state

    def _start_workers(self, zone, kind, options):
        for machine in self.company.workers:
            if machine.zone == zone:
                machine.start(
                    "worker",
                    "airflow",
                    kind,
                    "worker",
                    "--queues",
                    zone,
                    "--concurrency",
                    1,
                    *options(machine.name),
                )

    def _answers(self):
        """The first call of this API holds the whole server up, and Edge workers' tokens would expire."""
        try:
            return ask(f"{self.url}/execution/health")
        except OSError:
            return False
