"""Dagster, with Celery workers in the office and in the plant, set up as the manual says."""

import json
import re
from types import SimpleNamespace

import dagster as dg
import redis
import yaml

from tests.orchestrators.cluster.company import POOLS
from tests.support.project import REPOSITORY

_DEFINITIONS = """
    from pathlib import Path

    import yaml
    from dagster import Definitions
    from dagster_celery import celery_executor

    from patternops_dagster import load_definitions

    here = Path(__file__).parent
    settings = yaml.safe_load((here / "celery.yaml").read_text())["execution"]["config"]
    defs = Definitions.merge(load_definitions(here / "project"), Definitions(executor=celery_executor.configured(settings)))
"""


class OnDagster:
    def __init__(self, company):
        self.company, self.control = company, company.control
        self.broker = f"{company.servers.redis['url']}/1"
        manual = (REPOSITORY / "docs/reference/zones.md").read_text()
        celery = yaml.safe_load(re.search(r"```yaml\n(execution:.*?)```", manual, re.DOTALL)[1])
        look_often = {"unacked_restore_interval": 1, "unacked_restore_throttle": 1, "unacked_mutex_expire": 5}
        celery["execution"]["config"]["config_source"]["broker_transport_options"] |= look_often
        self.celery = company.project.write("../celery.yaml", json.dumps(celery)).resolve()
        self.definitions = company.project.write("../definitions.py", _DEFINITIONS).resolve()
        instance = {
            "storage": {"postgres": {"postgres_url": company.records.url.replace("://", "+psycopg2://")}},
            "telemetry": {"enabled": False},
        }
        for machine in company.machines:
            (machine.folder / "dagster.yaml").write_text(json.dumps(instance))
            machine.variables |= {
                "DAGSTER_HOME": machine.folder,
                "BROKER_URL": self.broker,
                "BACKEND_URL": self.broker,
            }

    def start(self):
        self.instance = dg.DagsterInstance.from_config(str(self.control.folder))
        # The plant's pool is left for its first step to set.
        self.instance.event_log_storage.set_concurrency_slots(POOLS["office"], 1)
        for machine in self.company.workers:
            worker = [
                "worker",
                "start",
                "-A",
                "dagster_celery.app",
                "-y",
                self.celery,
                "-q",
                machine.zone,
                "-n",
                machine.name,
            ]
            machine.start(
                "worker",
                "dagster-celery",
                *worker,
                "--",
                "--concurrency",
                1,
                "--without-mingle",
                "--without-gossip",
            )
        self.control.start("run", "dagster", "job", "execute", "-f", self.definitions, "-j", "usage")

    def notice_deaths(self):
        """Ages the one step that is out past `visibility_timeout`. A short one would also hit live steps."""
        with redis.Redis.from_url(self.broker) as broker:
            (step,) = broker.zrange("unacked_index", 0, -1)
            broker.zadd("unacked_index", {step: 1})

    def waiting_for_a_slot(self):
        steps = self.instance.event_log_storage.get_concurrency_info(POOLS["office"]).pending_steps
        return [each.step_key.removeprefix("usage__") for each in steps if not each.assigned_timestamp]

    def has_ended(self):
        return self.control.processes["run"].poll() is not None

    def outcome(self):
        with self.instance as instance:
            (run,) = instance.get_runs()
            events = "\n".join(each.message or "" for each in instance.all_logs(run.run_id))
            return SimpleNamespace(
                succeeded=run.is_success,
                queues=dict(re.findall(r'task for step "usage__(\w+)" to queue "(\w+)"', events)),
                pools={each.name: each.limit for each in instance.event_log_storage.get_pool_limits()},
            )
