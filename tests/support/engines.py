"""What the tests of every engine do alike."""

import io
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq

from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.relation import Rows
from patternops_core.providers.delta.store import DeltaStore
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import bind_query
from patternops_core.sql.masks import key_values
from patternops_core.toolkit.formats.delimited import DelimitedFile
from tests.support.project import MASK_KEY, REPOSITORY, Project, hashed

DUCKDB = {"type": "duckdb"}


def payments(folder, **profile):
    """Runs the example with these keys added to its profile, and gives all that it stored and published."""
    leftovers = shutil.ignore_patterns(".patternops", "out", "__pycache__")
    project = Project(shutil.copytree(REPOSITORY / "example_dags", folder, ignore=leftovers))
    keys = "".join(f"    {key}: {json.dumps(value)}\n" for key, value in profile.items())
    project.write(
        "patternops.yaml", (folder / "patternops.yaml").read_text().replace("  dev:\n", f"  dev:\n{keys}")
    )
    project.complete("payments", run_id="r", window="2024-03-31")
    tables = ("merchants", "received", "daily", "received__quarantine")
    rows = {each: sorted(project.records(f"select * from payments.{each}"), key=str) for each in tables}
    assert all(rows.values())
    return rows, sorted((folder / "out/daily_payments.csv").read_text().splitlines())


def fail_once_to_read(monkeypatch, name):
    """Gives the list in which the name of each file is noted as it is opened."""
    read, opened = DelimitedFile.read, []

    def failing_once(file, wanted, warn):
        opened.append(file.name)
        if file.name == name and opened.count(name) == 1:
            raise TransientError("the share went away")
        return read(file, wanted, warn)

    monkeypatch.setattr(DelimitedFile, "read", failing_once)
    return opened


def loaded(backend, **columns):
    table = pa.table(columns)
    return backend.load(Rows(table.schema, table.to_batches))


def query(sql, **relations):
    return bind_query(parse_query(sql, "p").tree, {f"p.{name}": each for name, each in relations.items()})


def found_in(kept, *values):
    """Those of the values, and of the mask key's forms, that are in these bytes, as they are or in hex."""
    pads = (pad[:8] for pad, _ in key_values(MASK_KEY.encode()).values())
    secrets = [*(each.encode() for each in (*values, MASK_KEY)), *pads]
    return [each for each in secrets if each in kept or each.hex().encode() in kept.lower()]


def all_in(bucket):
    """Its files as they are, and the rows of those that are Parquet."""
    contents = list(map(bucket.get, bucket.keys()))
    tables = (pq.read_table(io.BytesIO(each)) for each in contents if each[:4] == b"PAR1")
    return b"".join(contents) + str([each.to_pylist() for each in tables]).encode()


def assert_an_overtaken_run_loses_and_doubles_nothing(project, use, monkeypatch):
    """`use` puts an engine into the profile: by default, the one under test. That one binds 987654321."""
    header = "parameters: {n: {type: integer, default: 987654321}}"
    project.pipeline("s: {transform: select $n as id, write: {mode: merge, key: id}}", header=header)
    commit, tries = DeltaStore.commit, []

    def overtaken(store, manifest, removed):
        tries.append(manifest.run_id)
        if tries == ["slow"]:
            use(DUCKDB)
            project.complete(run_id="quick", n="2")
        commit(store, manifest, removed)

    monkeypatch.setattr(DeltaStore, "commit", overtaken)
    project.complete(run_id="slow")

    assert tries == ["slow", "quick", "slow"]
    assert project.column("select id from p.s order by id") == [2, 987654321]


def assert_quarantined_rows_are_replayed_and_a_person_is_erased(project, use):
    """Gives the values that must be gone."""
    columns = "{id: integer, email: {type: text, mask: hash}, age: {type: integer, max: 120}}"
    stage = f"s: {{acquire: {{object: in.csv}}, columns: {columns}, write: {{mode: merge, key: id}}}}"
    use(DUCKDB)
    project.pipeline(stage)
    project.write("in.csv", "id,email,age\n1,eve@x.org,30\n2,bob@x.org,200\n3,eve@x.org,300\n4,eve@x.org,1\n")
    project.complete()
    project.pipeline(stage.replace("120", "250"))
    use()

    project.cli("quarantine", "replay", ".", "--stage", "s")
    project.cli("erase", "--column", "email", "--value", "eve@x.org", "--yes")

    use(DUCKDB)
    assert project.rows("select id, email from p.s") == [(2, hashed("bob@x.org"))]
    assert project.rows("select * from p.s__quarantine") == []
    return "eve@x.org", hashed("eve@x.org")
