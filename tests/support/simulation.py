"""Drives a pipeline through random changes, beside an in-memory model of what it must hold."""

import random
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal

from patternops_core.services.data.history import restore
from patternops_core.services.data.maintenance import maintain
from patternops_core.services.plan.planner import plan_path
from patternops_core.services.privacy.erasure import erase
from patternops_core.services.project.definitions import open_project
from tests.support import processes

DAYS = ("2025-03-01", "2025-03-02", "2025-03-03")
_BY_DAY = 'object: "in/**/*.csv", partition: {column: day, format: "%Y-%m-%d"}'
SHAPES = {
    "files-append": ('object: "in/**/*.csv", incremental: files', "append"),
    "files-merge": ('object: "in/**/*.csv", incremental: files', "{mode: merge, key: id, order_by: seq}"),
    "days-window": (_BY_DAY, "{mode: window, column: day}"),
    "days-merge": (f"{_BY_DAY}, incremental: files", "{mode: merge, key: id, order_by: seq}"),
    "table-replace": ("from: source, object: items", "replace"),
    "table-merge": ("from: source, object: items", "{mode: merge, key: id, missing: delete}"),
    "table-history": ("from: source, object: items", "{mode: history, key: id}"),
    "cursor-merge": ("from: source, object: items, incremental: {cursor: seq}", "{mode: merge, key: id}"),
}
_PROFILE = """
    profiles:
      dev:
        connections:
          source: {type: sql, url: "sqlite:///source.db"}
          target: {type: sql, url: "sqlite:///target.db"}
"""
_KILLS = (
    "patternops_core.providers.delta.store:_write_log_entry",
    "patternops_core.gate.maintenance.rename:rename",
    "patternops_core.gate.maintenance.rename:clear_files",
    "patternops_core.toolkit.database.connection:_write",
    "patternops_core.toolkit.database.connection:TableConnection.deliver",
)


@dataclass(frozen=True)
class Row:
    id: int
    seq: int
    label: str
    amount: Decimal


class Simulation:
    def __init__(self, project, shape, seed):
        self.project, self.shape, self.random = project, shape, random.Random(f"{shape} {seed}")
        self.source, self.mode = shape.split("-")
        self.has_files = self.source in ("files", "days")
        self.key = "seq" if self.mode in ("append", "window") else "id"
        self.log = []
        self.names = {"s": ["s"], "t": ["t"], "label": ["label"]}
        self.counter, self.has_fractions = 1000, False
        self.files, self.written = {}, {}
        """The source's rows by file, and as they are on disk. A table counts as one file."""
        self.taken, self.versions, self.runs, self.due = {}, [], [], set()
        project.write("patternops.yaml", _PROFILE)
        self._sql("source.db", "create table items (id integer, seq integer, label text, amount text)")
        for day in DAYS:
            self.insert(day)
        self.run_and_check()

    def step(self):
        changes = [self.insert, self.update, self.delete, self.late_row, self.move, self.widen]
        changes += [self.rename_stage, self.rename_column, self.empty_destination]
        for change in self.random.choices(changes, [3, 3, 3, 2, 1, 1, 1, 1, 1], k=self.random.randint(1, 3)):
            self.log.append(change.__name__)
            change()
        if (before := self.random.choice([None, None, self.kill, self.run_source_alone])) is not None:
            self.log.append(before.__name__)
            before()
        self.run_and_check()
        after = self.random.choice(
            [self.rerun, self.backfill, self.erase, self.maintain, self.empty_source, self.bad_load]
        )
        self.log.append(after.__name__)
        after()
        if self.random.random() < 0.5:
            self.make_mistake()

    # Changes to the source and the definition.

    def insert(self, day=None):
        self._add(self._row(self._next()), day)

    def update(self):
        """A table's row changes in place. A file is corrected, or a new one has the key again."""
        name, old = self._any_row()
        new = self._row(old.id)
        if self.has_files and self.random.random() < 0.5:
            self._add(new)
        else:
            self.files[name] = [new if each == old else each for each in self.files[name]]

    def delete(self):
        name, old = self._any_row()
        if len(self.files[name]) > 1:
            self.files[name] = [each for each in self.files[name] if each != old]

    def late_row(self):
        if self.has_files:
            self._add(replace(self._row(self._any_row()[1].id), seq=2000 - self._next()))

    def move(self):
        unchanged = [
            name for name in self.files if self.taken.get(name) == self.files[name] == self.written.get(name)
        ]
        if self.has_files and unchanged:
            old = self.random.choice(unchanged)
            new = f"{old.rpartition('/')[0]}/moved{self._next()}.csv"
            (self.project.root / old).rename(self.project.root / new)
            self.files[new] = self.written[new] = self.files.pop(old)
            del self.written[old]

    def widen(self):
        self.has_fractions = True
        self.insert()

    def rename_stage(self):
        self._rename(self.random.choice(["s", "t"]))

    def rename_column(self):
        self._rename("label")

    def empty_destination(self):
        self._sql("target.db", self.random.choice(["delete from items", "drop table items"]), optional=True)

    # What is done between runs.

    def kill(self):
        self._write()
        point = self.random.choice(_KILLS), self.random.choice(["before", "after"])
        self.log.append(point)
        day = self.random.choice(DAYS)
        processes.command(self.project.root, "run", "p.yaml", "--window", day, kill_at=point)

    def run_source_alone(self):
        """The later stages fall behind, and lose the version that they last saw."""
        self._write()
        self.project.complete(stages=[self.names["s"][-1]], window=self.random.choice(DAYS))
        self.maintain()

    def rerun(self):
        run_id, day = self.random.choice(self.runs)
        stages = self.random.choice([None, [self.names["t"][-1], "out"], ["out"]])
        self.project.complete(run_id=run_id, window=day, stages=stages)
        self.check()

    def backfill(self):
        day = self.random.choice(DAYS)
        self.project.cli("backfill", "p.yaml", "--from", day, "--to", day)
        self.check()

    def erase(self):
        """The person leaves the source too, or the next run would bring them back."""
        id_ = self._any_row()[1].id
        left = {name: [each for each in rows if each.id != id_] for name, rows in self.files.items()}
        if all(left.values()):
            erase(open_project(self.project.root, None), "id", [str(id_)], dry_run=False)
            self.files = left
            self.taken = {
                name: [each for each in rows if each.id != id_] for name, rows in self.taken.items()
            }
            self.versions = [each for each in self.versions if each.id != id_]
            self.run_and_check()

    def maintain(self):
        list(maintain(open_project(self.project.root, None), timedelta()))

    def empty_source(self):
        """A failed export is refused, and changes nothing."""
        stored = set(self._expected())
        name = self.random.choice([name for name, rows in self.files.items() if stored & set(rows)] or [None])
        if name is None or self.source == "cursor":
            return
        rows, self.files[name] = self.files[name], []
        self._write()
        day = name.split("/")[1] if self.has_files else DAYS[-1]
        assert "allow_empty" in self.project.error(self.names["s"][-1], window=day), self.log
        self.check()
        self.files[name] = rows
        self.run_and_check()

    def bad_load(self):
        """Wrong rows reach every stage and the table. After a restore, the next run takes them all back."""
        files, source, run_id = dict(self.files), self.names["s"][-1], f"bad{self._next()}"
        self._add(replace(self._row(self._next()), amount=Decimal(99)), DAYS[-1])
        if not self.has_files:
            self.update()
        self._write()
        self.project.complete(run_id=run_id, window=DAYS[-1])
        for name in self.files.keys() - files.keys():
            (self.project.root / name).unlink()
            del self.written[name]
        self.files = files
        restore(open_project(self.project.root, None), f"p.{source}", run_id, dry_run=False)
        self.project.complete(stages=[self.names["t"][-1], "out"], window=DAYS[-1])
        self.check()
        self.run_and_check()

    def make_mistake(self):
        """A change that cannot be run is refused by `plan` and by the run alike, and changes nothing."""
        self._write()
        file = self.project.root / "p.yaml"
        old, new = self.random.choice(
            [
                ("where amount > 2", "where amuont > 2"),
                ("select id, seq,", "select id, cast(seq as text) as seq,"),
                ("columns: {", "columns: {seq: date, "),
            ][: 2 if self.mode == "replace" else 3]  # A dataset that is replaced takes any type.
        )
        self.log.append(new)
        file.write_text(file.read_text().replace(old, new))
        self.run_as_planned(refused=True, window=DAYS[-1])
        self._write()
        self.check()

    # The runs, and the model.

    def run_as_planned(self, *, refused=False, **arguments):
        """Run, and hold the outcome against what `plan` has just said of it."""
        planned, columns = plan_path(self.project.root, None).datasets, self._published_columns()
        stages = self.project.run(**arguments).stages
        failed = [f"p.{name}" for name, each in stages.items() if each.status == "failed"]
        predicted = [name for name, each in planned.items() if each.change == "refused"]
        # The run stops at its first refusal, and `plan` goes on.
        assert (predicted[:1], bool(failed)) == (failed, refused), (planned, stages, self.log)
        if not refused:
            assert [each.error for each in stages.values() if each.error] == [], self.log
            altered = planned["p.out"].publication.alterations
            expected = {altered.renamed.get(name, name) for name in columns} | altered.added.keys()
            assert not columns if altered.creates else self._published_columns() == expected, self.log

    def run_and_check(self):
        self._write()
        days = sorted(self.due) if self.mode == "window" or not self.runs else []
        self.random.shuffle(days)
        for day in days or [DAYS[-1]]:
            self.runs.append((f"run{self._next()}", day))
            self.run_as_planned(run_id=self.runs[-1][0], window=day)
        left = plan_path(self.project.root, None).datasets
        assert {each.change for each in left.values()} == {"none"}, (left, self.log)
        self.due.clear()
        earlier = self._expected()
        self.taken = dict(self.files)
        if self.source == "cursor":  # A cursor sees no deletes.
            self.taken["earlier"] = earlier
        self.versions += [each for each in self._expected() if each not in earlier]
        self.check()

    def check(self):
        s, t, label = (self.names[each][-1] for each in ("s", "t", "label"))
        expected = sorted(map(_values, self._expected()))
        current = " where valid_to is null" if self.mode == "history" else ""
        assert (
            sorted(self.project.rows(f"select id, seq, {label}, amount from p.{s}{current}")) == expected
        ), self.log
        if current:
            stored = self.project.column(f"select seq from p.{s}")
            assert sorted(stored) == sorted(each.seq for each in self.versions), self.log
        large = [each for each in expected if each[3] > 2]
        assert sorted(self.project.rows(f"select id, seq, {label}, amount from p.{t}")) == large, self.log
        published = self._sql("target.db", f"select id, seq, {label}, amount from items")
        assert sorted((*each[:3], Decimal(str(each[3]))) for each in published) == large, self.log

    def _published_columns(self):
        return {name for (name,) in self._sql("target.db", "select name from pragma_table_info('items')")}

    def _expected(self):
        rows = sorted((each for rows in self.taken.values() for each in rows), key=lambda each: each.seq)
        return list({getattr(each, self.key): each for each in rows}.values())

    def _write(self):
        (acquire, write), (s, t, label) = (
            SHAPES[self.shape],
            (self.names[each] for each in ("s", "t", "label")),
        )
        current = " and valid_to is null" if self.mode == "history" else ""
        self.project.pipeline(
            f"""
            {s[-1]}:
              was: {s[:-1]}
              acquire: {{{acquire}}}
              columns: {{{label[-1]}: {{type: text, was: {label[:-1]}}}{self._amount()}}}
              write: {write}
            {t[-1]}:
              was: {t[:-1]}
              transform:
                sql: select id, seq, {label[-1]}, amount from {s[-1]} where amount > 2{current}
                incremental: {{changes: {s[-1]}}}
              write: {"append" if self.key == "seq" else "{mode: merge, key: id}"}
            out: {{publish: {{dataset: {t[-1]}, to: target, object: items, write: {{mode: merge, key: {self.key}}}}}}}
            """
        )
        for name, rows in self.files.items():
            if self.written.get(name) == rows:
                continue
            self.written[name] = rows
            if self.has_files:
                lines = [f"id,seq,{label[-1]},amount", *(",".join(map(str, _values(each))) for each in rows)]
                self.project.write(name, "\n".join(lines) + "\n")
                self.due.add(name.split("/")[1])
            else:
                inserts = (
                    f"insert into items values ({e.id}, {e.seq}, '{e.label}', '{e.amount}')" for e in rows
                )
                self._sql("source.db", "delete from items", *inserts)

    def _amount(self):
        """A file's amounts are inferred, and widen by themselves. A table's are declared."""
        return (
            ""
            if self.has_files
            else ', amount: "decimal(30,2)"'
            if self.has_fractions
            else ", amount: integer"
        )

    def _add(self, row, day=None):
        name = f"in/{day or self.random.choice(DAYS)}/f{self._next()}.csv" if self.has_files else "items"
        extra = [replace(self._row(self._next()), amount=Decimal(9))]
        self.files[name] = [*self.files.get(name, []), row, *extra]

    def _row(self, id_):
        amount = Decimal(self.random.randint(1, 6)) + (Decimal("0.25") if self.has_fractions else 0)
        return Row(id_, self._next(), self.random.choice("abc"), amount)

    def _any_row(self):
        return self.random.choice([(name, each) for name, rows in self.files.items() for each in rows])

    def _rename(self, what):
        self.names[what].append(f"{what}{self._next()}")

    def _next(self):
        self.counter += 1
        return self.counter

    def _sql(self, file, *statements, optional=False):
        with closing(sqlite3.connect(self.project.root / file)) as database, database:
            if (
                optional
                and not database.execute("select 1 from sqlite_master where name = 'items'").fetchall()
            ):
                return []
            return [row for each in statements for row in database.execute(each).fetchall()]


def _values(row):
    return row.id, row.seq, row.label, row.amount
