"""Calls a `use` stage's function as the runtime would."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from patternops_core.contracts.context import StageContext, StageInput, Window
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import Schedule
from patternops_core.pathway.user_code import returned_batches
from patternops_core.policy.windows import last_complete_window
from patternops_core.registry.stages import read_options


@dataclass(frozen=True)
class StageOutcome:
    table: pa.Table
    """What the function gave, before any check or mask."""
    notes: dict[str, Any]

    @property
    def rows(self) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = self.table.to_pylist()
        return records


def try_stage(
    function: Callable[..., Any],
    *,
    inputs: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    notes: Mapping[str, Mapping[str, Any]] | None = None,
    now: datetime = datetime(2026, 1, 2, tzinfo=UTC),
    window: Window | None = None,
    attempt: int = 1,
    connection: Any = None,
) -> StageOutcome:
    """An input is anything that a stage may return. `options` is its `with`. Its errors are not caught.

    `connection` stands in for the real one, which is never opened.
    """
    values, wrong = read_options(function, options or {})
    if wrong:
        raise TerminalError("; ".join(wrong.values()))
    tables = {name: _table(rows) for name, rows in (inputs or {}).items()}
    context = StageContext(
        pipeline="test",
        stage="test",
        run_id="test",
        attempt=attempt,
        window=window or last_complete_window(Schedule(), now),
        now=now,
        parameters=parameters or {},
        inputs={name: StageInput(table.schema, table.to_batches) for name, table in tables.items()},
        notes=notes or {},
        _client=connection,
    )
    returned = function(context, **values)
    return StageOutcome(_table([] if returned is None else returned), context.noted)


def _table(rows: Any) -> pa.Table:
    return pa.Table.from_batches(list(returned_batches(rows)))
