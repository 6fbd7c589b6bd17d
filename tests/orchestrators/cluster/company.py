"""What both orchestrators are given: a pipeline from a plant's meters to an office's tables, and five machines."""

import json
import shutil
from contextlib import closing

from tests.orchestrators.cluster.machines import Machine
from tests.orchestrators.cluster.servers import Database
from tests.support.project import MASK_KEY, Project, eventually
from tests.support.s3 import Bucket

ROWS = 20_000
UNREADABLE_EVERY = 1000
FIRST_SERIAL = 48151623420_00000
# Every value of `serial`, `street` and `tenant`, and each unreadable one of `watts`, holds one of these.
MARKS = (str(FIRST_SERIAL)[:11], "Quillfeather Lane", "@tenants.example", "needle stuck")
POOLS = {"plant": "patternops__zone_plant_max2", "office": "patternops__zone_office_max1"}
TABLES = ("billing", "archive")

_STAGES = """
    readings:
      acquire: {from: meters, object: readings, incremental: {cursor: serial}}
      columns:
        serial: {type: integer, unique: true}
        watts: integer
        tenant: {type: text, mask: hash}
      policy: {quarantine: {limit: 1%}}
    billing: {publish: {dataset: readings, to: warehouse, object: billing, write: append}}
    archive: {publish: {dataset: readings, to: warehouse, object: archive, write: append}}
"""
_HALFWAY = FIRST_SERIAL + ROWS // 2 + 1
_METERS = f"""
    create function gate() returns boolean language sql as 'select pg_advisory_xact_lock_shared(1); select true';
    create table measured as
        select {FIRST_SERIAL} + n as serial, n || ' Quillfeather Lane' as street, n || '@tenants.example' as tenant,
            case when n % {UNREADABLE_EVERY} = 0 then 'needle stuck' else n::text end as watts
        from generate_series(1, {ROWS}) as n;
    create view readings as
        select *, case when serial <> {_HALFWAY} or gate() then current_setting('application_name') end as read_by
        from measured;
"""
_WAREHOUSE = """
    create function gate() returns trigger language plpgsql as
        'begin perform pg_advisory_xact_lock_shared(1); return new; end';
""" + "".join(
    f"""
    create table {table} (
        serial bigint, street text, tenant text, watts bigint, read_by text,
        written_by text default current_setting('application_name')
    );
    create trigger gate before insert on {table} for each row when (new.serial = {_HALFWAY}) execute function gate();
    """
    for table in TABLES
)


class GatedDatabase(Database):
    """Whoever reads or writes its rows is held halfway through them, until the gate is opened."""

    def set_up(self, sql):
        self.execute(sql)
        self.execute("select pg_advisory_lock(1)")

    def held(self):
        """The names of the machines that wait at the gate."""
        waiting = "select application_name from pg_stat_activity where wait_event = 'advisory' and datname = current_database()"
        return [name for (name,) in self.rows(waiting)]

    def open_gate(self):
        self.execute("select pg_advisory_unlock(1)")


class Company:
    def __init__(self, name, folder, servers, stack):
        """`stack` takes all that must be closed or killed."""
        self.name, self.folder, self.servers, self._stack = name, folder, servers, stack
        plant = servers.plant
        self.state, self.records = (
            self._closing(Database(servers.postgres, f"{name}_{each}")) for each in ("state", "records")
        )
        self.meters = self._closing(GatedDatabase(servers.meters, name, plant.entered))
        self.meters.set_up(_METERS)
        self.warehouse = self._closing(GatedDatabase(servers.postgres, f"{name}_warehouse"))
        self.warehouse.set_up(_WAREHOUSE)
        self.bucket = self._closing(Bucket(servers.s3))
        self.project = self._project()

        # Each is given the secrets of its own zone, and the control side none that leads to a row.
        control = {"STATE_URL": self.state.url}
        worker = control | {"MASK_KEY": MASK_KEY, "LAKE_KEY": servers.s3["secret_key"]}
        in_plant, in_office = (
            worker | {"METERS_URL": self.meters.url},
            worker | {"WAREHOUSE_URL": self.warehouse.url},
        )
        self.control = Machine(folder / "control", control)
        self.workers = [
            *(Machine(folder / f"plant-{n}", in_plant, "plant", plant.entered) for n in (1, 2)),
            *(Machine(folder / f"office-{n}", in_office, "office") for n in (1, 2)),
        ]
        self.machines = [self.control, *self.workers]
        stack.callback(self.switch_off)

    def copy_project(self, machine):
        return shutil.copytree(self.project.root, machine.folder / "pipelines")

    def wait_for(self, condition):
        def checked():
            self.check_alive()
            return condition()

        return eventually(checked, 300)

    def check_alive(self):
        for machine in self.machines:
            machine.check_alive()

    def switch_off(self):
        for machine in self.machines:
            machine.kill()

    def _closing(self, thing):
        return self._stack.enter_context(closing(thing))

    def _project(self):
        project = Project(self.folder / "project")
        profile = {
            "store": self.bucket.place("delta", "store", secret_key="${env:LAKE_KEY}"),
            "state": {"url": "${env:STATE_URL}"},
            "mask_key": "${env:MASK_KEY}",
            "connections": {
                "meters": {"type": "postgres", "url": "${env:METERS_URL}"},
                "warehouse": {"type": "postgres", "url": "${env:WAREHOUSE_URL}"},
            },
            "zones": {
                "plant": {"reaches": ["meters"], "capacity": 2, "inbound": False},
                "office": {"reaches": ["warehouse"], "capacity": 1},
            },
        }
        project.write("patternops.yaml", json.dumps({"profiles": {"prod": profile}}))
        project.pipeline(_STAGES, name="usage")
        return project
