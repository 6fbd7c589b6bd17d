"""What a session sends to Athena, and what it makes of the answers. No SQL is run."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Rows
from patternops_core.providers.athena import session
from patternops_core.providers.athena.backend import AthenaBackend
from patternops_core.registry import providers
from patternops_core.sql.build import select

NUMBERS = pa.table({"n": [1, 2, 3]})


class Scripted:
    """Athena and Glue. It answers the trial as it should, but for `spoil`, and writes a file for each number."""

    whereabouts = ("scripted", "etl")

    def __init__(self):
        self.statements, self.folders, self.spoil = [], {}, lambda row: [row]

    def create(self, types, folder, listed=False):
        self.folders[name := f"table_{len(self.folders)}"] = Path(folder)
        if listed:
            self.listed = Path(folder, "files.txt").read_text().strip()
        return name

    def run(self, sql, results):
        self.statements.append(sql)
        if target := re.match(r"insert into (\w+)", sql):
            (folder := self.folders[target[1]]).mkdir()
            for at in range(len(NUMBERS)):
                pq.write_table(NUMBERS.slice(at, 1).rename_columns(["c0"]), folder / f"part{at}")
        return sql

    def pages(self, sql):
        yield [[sql]] if sql.startswith("explain") else self.spoil(["1", None, "", self.listed, "é"])

    def rows_inserted(self, sql):
        return len(NUMBERS)


@pytest.fixture
def athena(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_READ_FILES", set())
    athena, store = Scripted(), providers.create("store", "delta", {}, Site(tmp_path, tmp_path))
    monkeypatch.setattr(store, "creating_file", store.staging_area.creating)  # Its own is only for S3.
    athena.backend = AthenaBackend(session.Session(athena, athena, store), store, "UTC")
    athena.query = select(["n"], athena.backend.load(Rows(NUMBERS.schema, NUMBERS.to_batches)))
    return athena


def test_a_plan_is_made_without_the_key(athena):
    athena.backend.stage(athena.query)
    (key,) = re.findall("[0-9a-f]{64}", athena.statements[-1])

    plan = athena.backend.explain(athena.query).plan

    assert "hmac_sha512" in plan
    assert key not in plan


def test_the_trial_comes_first_and_once(athena):
    for _ in range(2):
        athena.backend.stage(athena.query)

    assert [each.split()[0] for each in athena.statements] == ["with", "insert", "insert"]


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda row: [], id="overlooks the files"),
        pytest.param(lambda row: [row, row], id="reads them twice"),
        pytest.param(lambda row: [["", "1", None, *row[3:]]], id="reads columns by position"),
        pytest.param(lambda row: [[each or None for each in row]], id="gives an empty text as NULL"),
        pytest.param(lambda row: [[*row[:3], "files.txt", row[4]]], id="gives another path"),
    ],
)
def test_an_athena_that_misreads_files_is_given_no_work(athena, spoil):
    athena.spoil = spoil

    with pytest.raises(TerminalError, match="did not read a trial file"):
        athena.backend.stage(athena.query)

    assert len(athena.statements) == 1


@pytest.mark.parametrize(("expected", "files"), [(0, 1), (3, 3)], ids=["compacting", "loading"])
def test_compacting_makes_one_file_however_many_athena_writes(athena, tmp_path, expected, files):
    (folder := tmp_path / "store" / "dataset").mkdir()

    assert athena.backend._write_data(athena.query, str(folder / "rows.parquet"), expected) == 3

    assert len(list(folder.iterdir())) == files
    assert pq.read_table(folder).sort_by("n") == NUMBERS
