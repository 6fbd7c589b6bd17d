"""What the tests of the engines that only compute queries do alike."""

import secrets
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from sqlglot import exp

from patternops_core.contracts.backend import Change
from patternops_core.contracts.manifest import DatasetState
from patternops_core.contracts.relation import RUN_ID
from patternops_core.contracts.results import StoredColumn
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import named, select
from patternops_core.testing import conformance
from patternops_core.testing.conformance.bench import Bench
from patternops_core.toolkit.engine.remote import RemoteSession
from tests.support import processes
from tests.support.engines import DUCKDB, found_in, loaded
from tests.support.project import hashed


class RemoteConformance(conformance.EngineConformance):
    @pytest.fixture(autouse=True)
    def _computed_remotely(self, request, benches, monkeypatch):
        """A query that the worker ran in the engine's place would pass, and show nothing."""
        compute, computed = RemoteSession.compute, []
        monkeypatch.setattr(RemoteSession, "compute", lambda *given: computed.append(1) or compute(*given))
        yield
        if request.node.originalname == "test_query" and request.node.callspec.id not in self.gaps:
            assert computed


class WithTables:
    """A remote session with the calls by which tests compare back ends. It loads rows by committing them."""

    def __init__(self, remote, embedded):
        self.remote, self._embedded = remote, embedded

    def __getattr__(self, name):
        return getattr(self.remote, name)

    def load(self, rows):
        embedded, dataset = self._embedded, f"tests.t{secrets.token_hex(4)}"
        given, head = embedded.load(rows), embedded.ledger.head(dataset)
        state = DatasetState(
            origin=1,
            total_rows=sum(map(len, rows.open())),
            columns=tuple(StoredColumn(name=name, type=type_) for name, type_ in given.columns.items()),
        )
        added = select([*given.columns, named(exp.Literal.string("r"), RUN_ID)], given)
        embedded.commit(head, Amendment(head, "commit").manifest(state, ""), Change(add=added))
        return replace(self.remote.read(embedded.ledger.head(dataset)), columns=given.columns)

    def stage(self, query):
        return self.remote.view(query, [name for name, _ in self.remote.describe(query)])

    def stream(self, query):
        return self.remote.compute(self.stage(query))

    def fetch(self, query):
        (row,) = pa.Table.from_batches(self.stream(query).open()).to_pylist()
        return tuple(row.values())


@contextmanager
def sessions(environment, zone="UTC"):
    """Gives the profile's engine, and the embedded one."""
    workspace = Workspace(environment)
    with workspace.remote_engine(zone) as remote, workspace.backend(zone) as embedded:
        yield WithTables(remote, embedded), embedded


def sessions_of(folder, profile, zone):
    return sessions(Bench(folder, profile).plan("p", {"s": {"transform": "select 1 as n"}}).environment, zone)


_PARAMETERS = {
    "text": ("it's ${x} \\ é", "it's ${x} \\ é"),
    "integer": ("-9223372036854775808", -(2**63)),
    "decimal(20,8)": ("0.0000001", Decimal("0.0000001")),
    "float": ("1e-7", 1e-7),
    "boolean": ("false", False),
    "date": ("2024-02-29", date(2024, 2, 29)),
    "time": ("23:59:59.5", time(23, 59, 59, 500000)),
    "datetime": ("2024-03-31 02:30", datetime.fromisoformat("2024-03-31 02:30")),
    "timestamp": ("2024-10-27T02:30:00.000001+01:00", datetime(2024, 10, 27, 1, 30, 0, 1, UTC)),
}
_PEOPLE = """
    s:
      acquire: {object: in.csv}
      columns: {id: integer, name: text, email: {type: text, mask: hash, unique: true}, age: {type: integer, max: 120}}
    copied:
      transform: select id, name, email from s where id > 0
      columns: {name: {type: text, mask: hash}}
    computed:
      transform: select id, upper(name) as loud from s
      columns: {loud: {type: text, mask: hash}}
"""
_ROWS = "id,name,email,age\n1,Annabel,ann@x.org,30\n2,Robert,bob@x.org,200\n"


class RemoteGuarantees:
    """Set `session` to the engine's class. The fixture `kept` gives the bytes of its history and the store."""

    @pytest.fixture
    def computed(self, monkeypatch):
        """The columns of each result that the engine has given."""
        compute, results = RemoteSession.compute, []
        monkeypatch.setattr(
            RemoteSession,
            "compute",
            lambda self, rows: results.append([*rows.columns]) or compute(self, rows),
        )
        return results

    def test_no_key_or_unmasked_value_reaches_the_history_or_the_work_folder(
        self, project, use, kept, computed, monkeypatch
    ):
        project.pipeline(_PEOPLE)
        project.write("in.csv", _ROWS)
        close, seen = self.session.close, []
        # The work folder is fullest just before a session ends, which is how a kill would leave it.
        monkeypatch.setattr(self.session, "close", lambda own: seen.append(kept()) or close(own))

        project.complete()

        fullest = b"".join(seen)
        assert b"Annabel" in fullest, "the search does not see what is stored"
        assert found_in(fullest + kept(), "ann@x.org", "bob@x.org", "ANNABEL") == []
        assert computed == [["id", "name", "email"]]
        assert project.rows("select * from p.copied") == [(1, hashed("Annabel"), hashed("ann@x.org"))]
        assert project.rows("select * from p.computed") == [(1, hashed("ANNABEL"))]
        assert (
            "since it computes `loud`"
            in project.cli("explain", ".", "--engine", "--stage", "computed").stdout
        )

    def test_rows_that_are_left_in_place_stay_on_the_worker(self, project, use, kept, computed):
        project.pipeline(
            "s: {acquire: {object: in.csv, copy: false}}\nt: {transform: select count(name) as n from s}"
        )
        project.write("in.csv", "name\nAnnabel\n")

        project.complete()

        assert project.column("select n from p.t") == [1]
        assert (computed, found_in(kept(), "Annabel")) == ([], [])

    def test_a_killed_transform_shows_nothing_and_can_be_run_again(self, project, use, kept):
        project.pipeline(_PEOPLE.replace("where id > 0", "where id > 0\n      write: append"))
        project.write("in.csv", _ROWS)
        project.complete(run_id="r", stages=["s"])
        step = "patternops_core.toolkit.engine.remote:RemoteSession.compute"

        processes.killed(project.root, step, "after", "run", ".", "--run-id", "r", "--stage", "copied")

        assert Workspace(project.plan().environment).store.head("p.copied").manifest is None
        assert found_in(kept(), "ann@x.org", "bob@x.org") == []
        project.complete(run_id="r", stages=["copied"])
        assert project.column("select name from p.copied") == [hashed("Annabel")]

    def test_it_takes_turns_with_duckdb_on_the_changes_of_an_input_that_gains_a_column(
        self, project, use, computed
    ):
        project.pipeline("""
            s: {acquire: {object: in.csv}, columns: {id: integer}, write: append}
            t: {transform: {sql: select * from s, incremental: {changes: s}}}
        """)
        for on_duckdb, rows in [
            (True, "id\n1\n"),
            (False, "id,later\n2,x\n"),
            (False, "id\n"),
            (True, "id\n3\n"),
        ]:
            use(DUCKDB) if on_duckdb else use()
            project.write("in.csv", rows)
            project.complete()

        assert computed == [["id", "later"]]
        assert project.rows("select id, later from p.t order by id") == [(1, None), (2, "x"), (3, None)]

    def test_parameters_keep_their_types_and_values(self, project, use, computed):
        declared = ", ".join(f"p{at}: {{type: '{type_}'}}" for at, type_ in enumerate(_PARAMETERS))
        values = ", ".join(f"$p{at} as p{at}" for at in range(len(_PARAMETERS)))
        project.pipeline(f"s: {{transform: 'select {values}'}}", header=f"parameters: {{{declared}}}")

        result = project.complete(**{f"p{at}": text for at, (text, _) in enumerate(_PARAMETERS.values())})[
            "s"
        ]

        assert computed
        assert [each.type for each in result.columns] == list(_PARAMETERS)
        assert project.rows("select * from p.s") == [tuple(value for _, value in _PARAMETERS.values())]

    def test_rows_come_back_as_they_were_stored(self, backend):
        columns = {
            "id": [1, 2, 3],
            "text": ['"\\ \0\n\t${x} 😀' + "é" * 400_000, None, ""],
            "n": [-(2**63), None, 7],
            "f": [float("-inf"), None, 1e-7],
            "d": pa.array([Decimal("0.0000001"), None, Decimal(-5)], pa.decimal128(20, 8)),
            "day": [date(1, 1, 1), None, date(9999, 12, 31)],
            "at_": [datetime(1500, 1, 1, 0, 0, 0, 1, UTC), None, datetime(2024, 10, 27, 1, 30, tzinfo=UTC)],
            "wall": pa.array([253402300799999999, None, -1], pa.timestamp("us")),
            "t": [time(23, 59, 59, 999999), None, time(0)],
            "raw": [b"\xff\0", None, b""],
            "flag": [True, None, False],
        }

        rows = backend.stream(select(columns, loaded(backend, **columns)))

        assert pa.Table.from_batches(rows.open()).sort_by("id") == pa.table(columns)
