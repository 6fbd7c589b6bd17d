"""Feeds a stage's inputs to an outside project, and hands its model's rows to the engine as they come."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from patternops_core import disk
from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.model_project import (
    BuildRequest,
    Built,
    ModelProject,
    ProjectInput,
    run_variables,
)
from patternops_core.contracts.relation import RUN_ID, Batch, Rows
from patternops_core.pathway.transform import derived_batch, untraced
from patternops_core.sql.build import select
from patternops_core.sql.naming import refuse_duplicate_names


@contextmanager
def project_batch(attempt: Attempt, project: ModelProject) -> Iterator[tuple[Batch, Built]]:
    """The batch can be scanned once, within the block."""
    stage = attempt.stage.definition
    assert stage.transform
    assert stage.transform.select
    with disk.scratch_folder(attempt.scratch) as scratch:
        request = BuildRequest(
            model=stage.transform.select,
            inputs={name: _streamed(attempt, attempt.inputs[name]) for name in attempt.stage.inputs},
            variables=run_variables(attempt.run.window, attempt.run.now, attempt.parameters, attempt.zone),
            zone=attempt.zone,
            protected=not attempt.may_quote_values,
            masked=any(column.masking for column in stage.columns.values()),
            scratch=scratch,
            check_deadline=attempt.check_deadline,
        )
        with project.build(request) as built:
            for warning in built.warnings:
                attempt.warn(warning)
            yield _batch(attempt, built.rows, f"the model `{request.model}`"), built


def _streamed(attempt: Attempt, source: Input) -> ProjectInput:
    types = {each.name: each.type for each in source.columns} or {RUN_ID: "text"}
    return ProjectInput(attempt.backend.stream(select(types, source.relation)), types)


def _batch(attempt: Attempt, rows: Rows, where: str) -> Batch:
    found = rows.schema.names
    refuse_duplicate_names(found, where)
    # The engine sees neutral names, as it may change those that it cannot hold.
    names = [f"c{index}" for index in range(len(found))]
    schema = pa.schema(field.with_name(name) for field, name in zip(rows.schema, names, strict=True))

    def renamed() -> Iterator[pa.RecordBatch]:
        count = 0
        for batch in rows.open():
            attempt.progress(count := count + len(batch))
            yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

    loaded = attempt.backend.load(Rows(schema, renamed))
    return derived_batch(attempt, select(names, loaded), where, found, untraced(attempt, found))
