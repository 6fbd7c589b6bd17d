"""Files that executors read in pieces give what the worker's reader gives.

The executors here are plain calls of pickled tasks, and the blocks are tiny, so that many files can be tried.
Spark's own are in `tests/providers/spark/test_executors.py`.
"""

import gzip
import json
import os
import pickle
import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Rows
from patternops_core.intake import acquire, executor_reads
from patternops_core.intake.selection import select_parts
from patternops_core.providers.files import pieces
from patternops_core.providers.files.connection import FilesConnection
from patternops_core.providers.files.provider import Options
from patternops_core.runtime.handlers import acquire as handler
from patternops_core.toolkit.formats import text

SEEDS = range(int(os.environ.get("RANDOM_TEST_SEEDS", "40")))
PLAIN = "s: {acquire: {object: 'in/**/*'}}"
MASKED = "s: {acquire: {object: 'in/**/*'}, columns: {id: integer, name: {type: text, mask: hash}}}"


class Worker:
    """A back end that only keeps the rows that it is given."""

    def __init__(self, backend):
        self.ledger, self.view, self._load = backend.ledger, backend.view, backend.load
        self.rows, self.pieces = [], []

    def load(self, rows):
        table = pa.Table.from_batches(rows.open(), rows.schema)
        self.rows += table.to_pylist()
        return self._load(Rows(table.schema, table.to_batches))


class Executors(Worker):
    def reaches(self, storage_options):
        return True

    def run_tasks(self, tasks):
        return [self._run(each, lambda result: result) for each in tasks]

    def load_tasks(self, schema, tasks):
        batches = []

        def drained(generator):
            try:
                while True:
                    batches.append(next(generator))
            except StopIteration as end:
                return end.value

        results = [self._run(each, drained) for each in tasks]
        if None in results:
            return None, results
        self.pieces.append(len(tasks))
        return self.load(Rows(schema, lambda: batches)), results

    def _run(self, task, finish):
        sent = pickle.dumps(task)
        assert b"Zo\xc3\xab" not in sent
        with mock.patch("tempfile.TemporaryFile") as on_disk:
            try:
                result = pickle.loads(pickle.dumps(finish(pickle.loads(sent)())))
            except Exception:
                result = None
        assert not on_disk.called
        return result


@pytest.fixture
def compare(project, monkeypatch):
    """Give a function that runs a check inside a real attempt, with a function that acquires the files."""
    monkeypatch.setattr(text, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(pieces, "PIECE_BLOCKS", 2)
    monkeypatch.setattr(executor_reads, "LEAST_BYTES", 0)

    def run(stages, check):
        failures = []

        def load(attempt, use, *_):
            def acquired(kind):
                warnings, backend = [], kind(attempt.backend)
                own = replace(attempt, backend=backend, warn=warnings.append)
                source = FilesConnection(
                    Options(path=str(project.root)), Site(project.root, project.root / "h")
                )
                try:
                    batch = acquire.acquire_batch(own, use, select_parts(own, use, source)[0], of_files=True)
                    outcome = backend.rows, list(batch.source_types.items()), batch.coverage, warnings
                except StageError as error:
                    outcome = error.kind, str(error)
                return SimpleNamespace(outcome=outcome, pieces=backend.pieces)

            try:
                check(acquired)
            except Exception as error:
                failures.append(error)
            raise TerminalError("compared")

        monkeypatch.setattr(handler, "load", load)
        project.pipeline(stages)
        project.write("in/first.csv", "id,name\n1,a\n")
        assert project.error() == "compared"
        if failures:
            raise failures[0]

    return run


def messy_csv(dice):
    names = ["Ann", "Zoë", '"Lee, Jo"', ""]
    rows = [f"{n},{dice.choice(names)},{dice.randrange(900)}.5" for n in range(700)]
    total = sum(float(each.rpartition(",")[2]) for each in rows)
    faults = [
        *("7,short", "8,a,1,long", "9,a,1,", "x,y,z", '5,"two\nlines",3', '5,"' + "many\n" * 90 + '",3'),
        *("", ",,", "id,name,amount", "Total,,12", "3,Total Oil,4", "\nother,names,here\n1,2,3", "# remark"),
        *('4,"open,1', '4,"a"b,1', "1,a\r2,b,3"),
    ]
    for fault in dice.sample(faults[:6], 2) + dice.sample(faults, dice.randrange(2)):
        for _ in range(dice.choice([1, 1, 6])):
            rows.insert(dice.randrange(len(rows)), fault)
    above = dice.choice([""] * 4 + ["Report\n\n", "\ufeff", "sep=,\n"])
    below = dice.choice(["\n"] * 5 + ["", "\n9,cut", f"\nTotal,,{total}\n", "\nSource: us\n", "\n\n\n"])
    content = above + "id,name,amount\n" + "\n".join(rows) + below
    content = content.replace(",", dice.choice([",", ",", ";"])).replace("Lee;", "Lee,")
    return "csv", content.replace("\n", dice.choice(["\n", "\n", "\r\n"])).encode()


def messy_json_lines(dice):
    rows = [json.dumps({"id": n, "name": dice.choice(["Ann", "Zoë", None])}) for n in range(500)]
    faults = [
        *("", "  ", "[1]", "{broken", '{"id": "7", "name": 1.250}', '{"ID": 1}', '{"id": 1, "Id": 2}'),
        *('{"late": {"a": [1]}}', '{"later": 1e3, "name": "a\\nb"}', '{"id": 1}\r{"id": 2}'),
    ]
    for fault in dice.sample(faults, 3):
        rows.insert(dice.randrange(1, len(rows)), fault)
    content = dice.choice(["", "\ufeff"]) + "\n".join(rows) + dice.choice(["", "\n"])
    return "jsonl", content.replace("\n", dice.choice(["\n", "\r\n"])).encode()


def messy_parquet(dice):
    table = pa.table({"id": range(900), "name": [dice.choice(["Zoë", None]) for _ in range(900)]})
    pq.write_table(table, sink := pa.BufferOutputStream(), row_group_size=dice.choice([70, 400, 900]))
    return "parquet", sink.getvalue().to_pybytes()


def packed(dice, suffix, content):
    """Most files stay as they are."""
    if suffix == "parquet":
        return suffix, content
    odd = [
        (f"{suffix}.gz", gzip.compress(content)),
        (suffix, content.decode("utf-8-sig").encode("utf-16")),
        (suffix, content[:7000] + b"\xff" + content[7000:]),
    ]
    return dice.choice([(suffix, content)] * 15 + odd)


@pytest.mark.parametrize("stages", [PLAIN, MASKED], ids=["plain", "masked"])
@pytest.mark.parametrize("make", [messy_csv, messy_json_lines, messy_parquet])
def test_executors_give_the_workers_rows_lines_counts_warnings_and_errors(project, compare, make, stages):
    def check(acquired):
        ways = Counter()
        for seed in SEEDS if make is messy_csv else SEEDS[::4]:
            dice = random.Random(f"{seed} {stages}")
            suffix, content = packed(dice, *make(dice))
            file = project.write(f"in/region=eu/a.{suffix}", content)
            own = acquired(Executors)
            assert own.outcome == acquired(Worker).outcome, f"seed {seed}"
            ways["pieces" if max(own.pieces, default=0) > 1 else "whole"] += 1
            file.unlink()
        assert ways["pieces"] >= ways.total() / 4

    compare(stages, check)


@pytest.mark.parametrize("row", ['5,"two\n6,lines",3', "Total,,12", "# remark", "\nnew,names,here\n1,2,3"])
def test_an_odd_row_is_read_alike_on_either_side_of_an_edge(project, compare, row):
    def check(acquired):
        for place in range(195, 202):  # The first piece ends after 199 rows.
            rows = [f"{n:05},Anna,1.5" for n in range(450)]
            rows.insert(place, row)
            project.write("in/first.csv", "id,name,amount\n" + "\n".join(rows) + "\n")
            assert acquired(Executors).outcome == acquired(Worker).outcome, f"at {place}"

    compare(PLAIN, check)


def test_a_file_that_changes_between_two_pieces_gives_no_rows(project, compare):
    content = "id,name\n" + "".join(f"{n},Ann\n" for n in range(2000))

    class Overtaken(Executors):
        def load_tasks(self, schema, tasks):
            first = super().load_tasks(schema, tasks[:1])[1]
            project.write("in/first.csv", content.replace("Ann", "Bob"))
            return None, first + super().load_tasks(schema, tasks[1:])[1]

    def check(acquired):
        project.write("in/first.csv", content)
        changed = "`in/first.csv` changed while it was being read"
        assert acquired(Overtaken).outcome == (TransientError.kind, changed)

    compare(PLAIN, check)


def test_the_worker_reads_what_executors_cannot(project, compare, caplog):
    class Bare(Executors):
        def load_tasks(self, schema, tasks):
            raise TerminalError("the executors have no Python")

    def check(acquired):
        assert acquired(Bare).outcome == acquired(Worker).outcome
        project.write("in/document.json", '[{"id": 1, "name": "a"}]')
        assert acquired(Executors).outcome == acquired(Worker).outcome

    with caplog.at_level("INFO", "patternops"):
        compare(PLAIN, check)

    assert "p.s: the worker reads the source, since the executors have no Python" in caplog.messages
    assert "since `in/document.json` is not CSV, JSON Lines or Parquet" in caplog.text
