"""How `patternops up airflow` configures Airflow. Importing Airflow writes files, so this does not."""

import json
import secrets
from importlib.metadata import version
from pathlib import Path

from patternops_airflow.release import is_before
from patternops_core import disk
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import NoOptions, Site
from patternops_core.contracts.sandbox import Launch, ask

_HEALTH = "/api/v2/monitor/health"
_BUNDLES = [
    {"name": "dags-folder", "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle", "kwargs": {}},
    {"name": "pipelines", "classpath": "patternops_airflow.PipelineBundle", "kwargs": {}},
]


class AirflowSandbox:
    usual_port = 8080

    def __init__(self, options: NoOptions, site: Site) -> None:
        pass

    def prepare(self, pipelines: Path, folder: Path, port: int) -> Launch:
        passwords = folder / "passwords.json"
        password = json.loads(disk.create_once(passwords, json.dumps({"admin": secrets.token_hex(8)})))[
            "admin"
        ]
        settings = {
            "CORE__DAGS_FOLDER": pipelines if pipelines.is_dir() else pipelines.parent,
            "CORE__LOAD_EXAMPLES": False,
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
            "CORE__PARALLELISM": 4,
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": passwords,
            "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
            "API__HOST": "127.0.0.1",
            "API__PORT": port,
            "API__BASE_URL": f"http://127.0.0.1:{port}",
            "API_AUTH__JWT_SECRET": disk.create_once(folder / "jwt.key", secrets.token_hex(64)),
            "DAG_PROCESSOR__REFRESH_INTERVAL": 5,
            "DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": folder / "bundles",
            # It would look this machine's name up, and so leave the loopback interface.
            "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        }
        if is_before(3, 2):  # It has no importer for bare YAML.
            settings["DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps(_BUNDLES)
        airflow = ("-m", "airflow")
        return Launch(
            environment={"AIRFLOW_HOME": str(folder)}
            | {f"AIRFLOW__{key}": str(value) for key, value in settings.items()},
            ignored_variables=("AIRFLOW__", "AIRFLOW_CONFIG"),
            set_up=[(*airflow, "db", "migrate")],
            services={
                "api-server": (*airflow, "api-server"),
                "dag-processor": (*airflow, "dag-processor"),
                # Their log servers listen on every interface.
                "scheduler": (*airflow, "scheduler", "--skip-serve-logs"),
                "triggerer": (*airflow, "triggerer", "--skip-serve-logs"),
            },
            # The scheduler starts due tasks at once, and a task fails if it cannot reach the API server.
            wait_for={"scheduler": _HEALTH, "triggerer": _HEALTH},
            stop_seconds={"triggerer": 2},  # It stops its triggers at once, and then idles for ten seconds.
            login=("admin", password),
        )

    def is_ready(self, url: str) -> bool:
        try:
            health = ask(url + _HEALTH)
        except OSError:
            return False
        return all(health[part]["status"] == "healthy" for part in ("scheduler", "dag_processor"))

    def check(self) -> str:
        installed = version("apache-airflow")
        if is_before(3, 1):
            raise TerminalError(f"Airflow {installed} is too old; run: pip install --upgrade apache-airflow")
        return f"Airflow {installed}"
