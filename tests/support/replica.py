"""The example that mirrors 16 tables, with a source that is written to at random."""

import random
import secrets
import shutil
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
import yaml

from tests.support.change_log import LONG
from tests.support.project import REPOSITORY, hashed

EXAMPLE = REPOSITORY / "examples/replica"
TABLES = yaml.safe_load((EXAMPLE / "shop.yaml").read_text())["vars"]["tables"]
TEXTS = dict.fromkeys(TABLES, "note") | {"customers": "email", "addresses": "street"}
CHANGES = (
    "insert into {table} values ({id}, {n}, 'secret {n}', null) on conflict do nothing",
    f"insert into {{table}} values ({{id}}, {{n}}, 'secret {{n}}', {LONG % '{n}'}) on conflict do nothing",
    "update {table} set n = {n} where id % 7 = {id} % 7",
    "update {table} set {text} = 'secret {n}' where id = {id}",
    "update {table} set id = {other} where id = {id}",
    "delete from {table} where id = {id}",
    "delete from {table} where id = {other}",
)


class Replica:
    def __init__(self, project, source, warehouse):
        self.project, self.source, self.warehouse, self.commits = project, source, warehouse, 0
        self.psycopg = pytest.importorskip("psycopg")
        with self.psycopg.connect(source) as session:
            for table, text in TEXTS.items():
                session.execute(f"""
                    create table {table} (id int primary key, n int, {text} text, body text);
                    insert into {table} select n, n, 'secret ' || n, {LONG % ""} from generate_series(1, 20) n
                """)
        profile = (EXAMPLE / "patternops.yaml").read_text()
        project.write(
            "patternops.yaml",
            profile.replace("${env:SHOP_URL}", source).replace("${env:WAREHOUSE_URL}", warehouse),
        )
        shutil.copy(EXAMPLE / "shop.yaml", project.root)

    @contextmanager
    def written_to(self):
        """Three sessions commit and roll back transactions over several tables, which overlap in time."""
        stop = threading.Event()
        writers = [threading.Thread(target=self._write, args=(random.Random(n), stop)) for n in range(3)]
        for each in writers:
            each.start()
        try:
            yield
        finally:
            stop.set()
            for each in writers:
                each.join()

    def _write(self, dice, stop):
        with self.psycopg.connect(self.source) as session:
            session.execute(
                f"set synchronous_commit = {dice.choice(['on', 'off'])}; set deadlock_timeout = 20"
            )
            session.commit()
            while not stop.is_set():
                with suppress(self.psycopg.errors.UniqueViolation, self.psycopg.errors.DeadlockDetected):
                    for table in dice.choices(TABLES, k=dice.randint(1, 4)):
                        numbers = {name: dice.randint(1, 40) for name in ("id", "other", "n")}
                        session.execute(
                            dice.choice(CHANGES).format(table=table, text=TEXTS[table], **numbers)
                        )
                        stop.wait(dice.random() / 20)
                    if dice.random() < 0.9:
                        session.commit()
                        self.commits += 1
                session.rollback()

    def assert_equal(self):
        masks = {"email": hashed, "street": lambda text: "[REDACTED]", "note": str}
        with self.psycopg.connect(self.source) as source, self.psycopg.connect(self.warehouse) as warehouse:
            for table, text in TEXTS.items():
                rows = source.execute(f"table {table} order by id").fetchall()
                expected = [(id_, n, masks[text](value), body) for id_, n, value, body in rows]
                query = f"select * from shop.{table} order by id"
                assert self.project.rows(query) == expected, table
                assert warehouse.execute(query).fetchall() == expected, table
            own = "select count(*) from pg_replication_slots where database = current_database()"
            assert source.execute(own).fetchone() == (1,)
        assert self.commits > 100


@contextmanager
def new_databases(server, count):
    """Give the URLs of new databases, which are dropped afterwards."""
    with ExitStack() as stack:
        admin = stack.enter_context(
            pytest.importorskip("psycopg").connect(f"{server['url']}/postgres", autocommit=True)
        )
        names = [f"test_{secrets.token_hex(6)}" for _ in range(count)]
        for name in names:
            admin.execute(f"create database {name}")
            stack.callback(admin.execute, f"drop database {name} with (force)")
        yield [f"{server['url']}/{name}" for name in names]
