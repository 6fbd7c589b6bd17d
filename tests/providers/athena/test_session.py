"""What a session sends to Athena, and what it makes of the answers. No SQL is run."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.athena import session
from patternops_core.providers.athena.backend import AthenaBackend
from patternops_core.registry import providers
from patternops_core.sql.analysis import parse_query

NUMBERS = pa.table({"n": [1, 2, 3]})


class Scripted:
    """Athena and Glue. It answers the trial as it should, but for `spoil`, and writes a file for each number."""

    whereabouts = ("scripted", "etl")

    def __init__(self):
        self.statements, self.folders, self.spoil = [], {}, lambda row: [row]

    def create(self, types, folder, listed=False):
        self.folders[name := f"table_{len(self.folders)}"] = Path(folder)
        return name

    def run(self, sql, results):
        self.statements.append(sql)
        if target := re.match(r"insert into (\w+)", sql):
            (folder := self.folders[target[1]]).mkdir()
            for at in range(len(NUMBERS)):
                pq.write_table(NUMBERS.slice(at, 1).rename_columns(["c0"]), folder / f"part{at}")
        return sql

    def pages(self, sql):
        yield self.spoil(["é", None, ""])

    def rows_inserted(self, sql):
        return len(NUMBERS)


@pytest.fixture
def athena(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_READ_FILES", set())
    athena, store = Scripted(), providers.create("store", "delta", {}, Site(tmp_path, tmp_path))
    athena.backend = AthenaBackend(session.Session(athena, athena, store), store, "UTC")
    athena.view = athena.backend.view(parse_query("select 1::bigint as n", "p").tree, ["n"])
    return athena


def test_the_trial_comes_first_and_once(athena):
    for _ in range(2):
        athena.backend.compute(athena.view)

    assert [each.split()[0] for each in athena.statements] == ["select", "insert", "insert"]


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda row: [], id="overlooks the files"),
        pytest.param(lambda row: [row, row], id="reads them twice"),
        pytest.param(lambda row: [["", "é", None]], id="reads columns by position"),
        pytest.param(lambda row: [[each or None for each in row]], id="gives an empty text as NULL"),
    ],
)
def test_an_athena_that_misreads_files_is_given_no_work(athena, spoil):
    athena.spoil = spoil

    with pytest.raises(TerminalError, match="did not read a trial file"):
        athena.backend.compute(athena.view)

    assert len(athena.statements) == 1
