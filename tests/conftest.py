import os
import secrets
import signal
import tempfile
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings
from sqlalchemy import NullPool, create_engine, make_url

pytest.register_assert_rewrite("tests.support")

from tests.support import s3, services  # noqa: E402
from tests.support.loading import compiled, opened  # noqa: E402, F401
from tests.support.project import MASK_KEY, Project  # noqa: E402

# Set before any orchestrator is imported: nothing may call out, or touch the developer's own set-up.
for name in [
    name
    for name in os.environ
    if name.startswith(("PATTERNOPS_", "AIRFLOW", "DAGSTER_", "OTEL_", "OPENLINEAGE", "PREFECT_"))
]:
    del os.environ[name]
_airflow_home = tempfile.TemporaryDirectory(prefix="patternops-airflow-")
os.environ |= {
    "AIRFLOW_HOME": _airflow_home.name,
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
    "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": _airflow_home.name,
    "AIRFLOW__DAG_FACTORY__ENABLE_TELEMETRY": "False",  # `make benchmarks` installs it.
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "OPENLINEAGE_DISABLED": "true",
    "PREFECT_HOME": f"{_airflow_home.name}/prefect",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "SCARF_NO_ANALYTICS": "true",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "PATTERNOPS_CACHE": f"{_airflow_home.name}/patternops-cache",
    "PATTERNOPS_MASK_KEY": MASK_KEY,
}

# A shell's background job ignores SIGINT, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that lacks what it needs.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"A skip counts as a failure here: {report.longrepr}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    # PySpark's loggers put a JSON formatter on pytest's handlers, which changes `caplog` for later tests.
    logs = item.config.pluginmanager.get_plugin("logging-plugin")
    for handler in (logs.caplog_handler, logs.report_handler):
        handler.setFormatter(logs.formatter)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def postgres_server():
    return services.running("postgres")


@pytest.fixture(scope="session")
def mysql_server():
    return services.running("mysql")


@pytest.fixture(scope="session")
def s3_server():
    return services.running("s3")


@pytest.fixture(scope="session")
def kafka_server():
    return services.running("kafka")


@pytest.fixture
def opa(monkeypatch):
    """The real binary, put on the PATH."""
    binary = services.installed("opa", "opa")
    monkeypatch.setenv("PATH", str(binary.parent), prepend=os.pathsep)
    return binary


@pytest.fixture
def bucket(s3_server):
    with closing(s3.Bucket(s3_server)) as fresh:
        yield fresh


@pytest.fixture
def s3_proxy(s3_server, monkeypatch):
    monkeypatch.setattr("patternops_core.toolkit.storage.requests.TRIES", 1)  # No waiting over failures.
    with s3.serving(s3.Proxy(s3_server["endpoint"])) as proxy:
        yield proxy


@pytest.fixture
def postgres_state(project, postgres_server, monkeypatch):
    server, name = (
        make_url(postgres_server["url"]).set(drivername="postgresql+psycopg"),
        f"state_{secrets.token_hex(4)}",
    )
    engine = create_engine(server, isolation_level="AUTOCOMMIT", poolclass=NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"create database {name}")
    project.write("patternops.yaml", "profiles: {a: {state: {url: '${env:STATE}'}}}")
    monkeypatch.setenv("STATE", f"{postgres_server['url']}/{name}")
    return server.set(database=name)
