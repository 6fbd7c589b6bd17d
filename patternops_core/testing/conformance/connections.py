"""What a destination must do with what is published to it."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest

from patternops_core.contracts.results import StageResult
from patternops_core.testing.conformance.bench import Bench

Reader = Callable[[str], list[dict[str, Any]]]

_COLUMNS = {"id": "integer", "day": "date", "v": "text"}
_TYPED = {
    "text": ('it\'s "日本"; --', 'it\'s "日本"; --'),
    "integer": ("-9007199254740993", -9007199254740993),
    "decimal(12,2)": ("1234567890.05", Decimal("1234567890.05")),
    "float": ("0.1", 0.1),
    "boolean": ("true", True),
    "date": ("2024-02-29", date(2024, 2, 29)),
    "timestamp": ("2024-10-27T00:30:00.000001Z", datetime(2024, 10, 27, 0, 30, 0, 1, UTC)),
    "datetime": ("2024-03-31T02:30:00", datetime.fromisoformat("2024-03-31T02:30:00")),
    "time": ("23:59:59.5", time(23, 59, 59, 500_000)),
}


class _ConnectionConformance:
    object = "published"
    """The name to publish under."""

    @pytest.fixture
    def connection(self) -> Mapping[str, Any]:
        """The connection's keys in a profile, with nothing published to it yet."""
        pytest.fail("override the fixture `connection`")

    @pytest.fixture
    def read(self, bench: Bench) -> Reader:
        """Gives an object's rows. By default the connection acquires them; override it if it cannot."""

        def acquired(name: str) -> list[dict[str, Any]]:
            declared = {each.name: each.type for each in bench.run(bench.plan("types", _TYPES))["s"].columns}
            plan = bench.plan("back", {"s": {"acquire": {"from": "it", "object": name}, "columns": declared}})
            result = bench.run(plan)["s"]
            assert (result.error, result.rows_quarantined) == (None, 0)
            return bench.rows(plan, "back.s", {})

        return acquired

    @pytest.fixture
    def bench(self, connection: Mapping[str, Any], tmp_path: Path) -> Bench:
        return Bench(tmp_path / "bench", {"connections": {"it": connection}})

    def test_every_type_and_null_arrive_exactly(self, bench: Bench, read: Reader) -> None:
        types = {f"c{index}": type_ for index, type_ in enumerate(_TYPED)}
        cells = ",".join('"{}"'.format(text.replace('"', '""')) for text, _ in _TYPED.values())
        text = f"id,{','.join(types)}\n1,{cells}\n2{',' * len(types)}\n"

        self._publish(bench, text, "replace", "replace", {"id": "integer", **types})

        assert sorted(read(self.object), key=lambda row: row["id"]) == [
            {"id": 1, **dict(zip(types, (value for _, value in _TYPED.values()), strict=True))},
            {"id": 2, **dict.fromkeys(types)},
        ]

    def test_replace_leaves_only_the_new_rows(self, bench: Bench, read: Reader) -> None:
        self._send(bench, "replace", "replace", "1,2024-03-31,a", "2,2024-03-31,b")
        self._send(bench, "replace", "replace", "3,2024-03-31,c")

        assert self._values(read) == ["c"]

    def _send(self, bench: Bench, own: Any, published: Any, *rows: str, **run: Any) -> StageResult:
        return self._publish(
            bench, "\n".join([",".join(_COLUMNS), *rows, ""]), own, published, _COLUMNS, **run
        )

    def _publish(
        self, bench: Bench, text: str, own: Any, published: Any, columns: Mapping[str, str], **run: Any
    ) -> StageResult:
        bench.write("sent/rows.csv", text)
        stages = {
            "s": {"acquire": {"object": "rows.csv"}, "columns": columns, "write": own},
            "out": {"publish": {"dataset": "s", "to": "it", "object": self.object, "write": published}},
        }
        results = bench.run(bench.plan("sent", stages), **run)
        assert [each.error for each in results.values()] == [None, None]
        return results["out"]

    def _values(self, read: Reader) -> list[str]:
        return sorted(row["v"] for row in read(self.object))


_TYPES = {"s": {"transform": "select * from sent.s"}}


class FileConformance(_ConnectionConformance):
    """For a destination that holds a dataset whole."""


class TableConformance(_ConnectionConformance):
    def test_append_sends_each_row_once(self, bench: Bench, read: Reader) -> None:
        self._send(bench, "append", "append", "1,2024-03-31,a", run_id="first")

        assert self._send(bench, "append", "append", "1,2024-03-31,a").rows_written == 1
        assert self._send(bench, "append", "append", "9,2024-03-31,never", run_id="first").rows_written == 0
        assert self._values(read) == ["a", "a"]

    def test_merge_goes_by_key_and_order_and_null_equals_null(self, bench: Bench, read: Reader) -> None:
        merge = {"mode": "merge", "key": ["id"], "order_by": "day", "delete_when": "v = 'gone'"}
        self._send(
            bench, "replace", merge, "1,2024-03-02,stays", ",2024-03-02,old", "3,2024-03-02,old", "4,,old"
        )

        result = self._send(
            bench,
            "replace",
            merge,
            "1,2024-03-01,older",
            ",2024-03-02,tied",
            "3,2024-03-03,gone",
            "4,2024-03-01,dated",
            "5,,new",
        )

        assert (result.rows_written, result.rows_skipped) == (4, 1)
        assert self._values(read) == ["dated", "new", "stays", "tied"]

    def test_window_replaces_its_own_rows_only(self, bench: Bench, read: Reader) -> None:
        window = {"mode": "window", "column": "day"}
        self._send(bench, "replace", window, "1,2024-03-30,before", window="2024-03-30")
        self._send(bench, "replace", window, "2,2024-03-31,old")

        self._send(bench, "replace", window, "3,2024-03-31,new", "4,2024-04-01,outside")

        assert self._values(read) == ["before", "new"]

    def test_a_new_column_is_added(self, bench: Bench, read: Reader) -> None:
        self._send(bench, "append", "append", "1,2024-03-31,a")

        self._publish(
            bench, "id,day,v,more\n2,2024-03-31,b,7\n", "append", "append", {**_COLUMNS, "more": "integer"}
        )

        assert {row["v"]: row["more"] for row in read(self.object)} == {"a": None, "b": 7}
