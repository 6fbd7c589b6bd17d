"""One OpenLineage run for each round of a pipeline, and under it one for each attempt."""

import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from importlib.metadata import version
from typing import Any

import attr
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import (
    RunFacet,
    dataset_version_dataset,
    documentation_job,
    error_message_run,
    job_type_job,
    nominal_time_run,
    output_statistics_output_dataset,
    ownership_dataset,
    ownership_job,
    parent_run,
    schema_dataset,
    sql_job,
)
from openlineage.client.facet_v2 import column_lineage_dataset as lineage
from openlineage.client.facet_v2 import data_quality_assertions_dataset as quality
from openlineage.client.uuid import generate_static_uuid

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.provider import NoOptions, Site
from patternops_core.contracts.results import CheckResult, StageResult, Status, StoredColumn
from patternops_core.contracts.telemetry import (
    AttemptEnded,
    AttemptStarted,
    Lineage,
    Location,
    Notice,
    Round,
    RunEnded,
    RunStarted,
    Subject,
)
from patternops_core.providers.openlineage.provider import is_set_up

PRODUCER = f"urn:patternops:{version('patternops')}"


def inputs_of(subject: Subject, result: StageResult | None) -> list[InputDataset]:
    if (stage := subject.stage) is None:
        return []
    found = []
    if stage.verb == "acquire" and (source := subject.outside):
        # The checks judge the source's rows, and the dataset gets only those that pass.
        found.append(InputDataset(source.namespace, source.name, inputFacets=_assertions(stage, result)))
    for table in stage.model.reads if stage.model else ():
        location = subject.datasets[stage.place_of(table)]
        found.append(InputDataset(location.namespace, location.name))
    for dataset in stage.reads:
        facets = _version(result.inputs.get(dataset) if result else None)
        location = subject.datasets[dataset]
        found.append(InputDataset(location.namespace, location.name, facets=facets))
    return found


def outputs_of(subject: Subject, result: StageResult | None) -> list[OutputDataset]:
    if (stage := subject.stage) is None or (stage.model and not stage.model.table):
        return []
    location = (
        subject.outside if stage.verb == "publish" and subject.outside else subject.datasets[stage.dataset]
    )
    facets, written = _assertions(stage, result), {}
    if owner := subject.plan.owner_of(stage):
        owners = [ownership_dataset.Owner(owner)]
        facets["ownership"] = ownership_dataset.OwnershipDatasetFacet(owners, producer=PRODUCER)
    if result and result.delivered:
        columns = subject.columns_read.get(stage.inputs[0], ()) if stage.verb == "publish" else result.columns
        facets |= _version(result.version) | (_columns(subject, stage, columns) if columns else {})
        written["outputStatistics"] = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(
            result.rows_written, producer=PRODUCER
        )
    return [OutputDataset(location.namespace, location.name, facets=facets, outputFacets={**written})]


def _version(number: int | None) -> dict[str, Any]:
    if number is None:
        return {}
    return {"version": dataset_version_dataset.DatasetVersionDatasetFacet(str(number), producer=PRODUCER)}


def _columns(subject: Subject, stage: StagePlan, columns: Sequence[StoredColumn]) -> dict[str, Any]:
    descriptions = {each.name: each.description for each in stage.columns}
    fields = [
        schema_dataset.SchemaDatasetFacetFields(each.name, each.type, descriptions.get(each.name))
        for each in columns
    ]
    derived = {
        each.name: lineage.Fields(sources) for each in columns if (sources := _sources(subject, stage, each))
    }
    return {
        "schema": schema_dataset.SchemaDatasetFacet(fields, producer=PRODUCER),
        "columnLineage": lineage.ColumnLineageDatasetFacet(derived, producer=PRODUCER),
    }


def _sources(subject: Subject, stage: StagePlan, column: StoredColumn) -> list[lineage.InputField]:
    declared = stage.definition.columns.get(column.name)
    masked = bool(declared and declared.mask)
    unchanged = not masked and (column.copied or stage.verb in ("acquire", "publish"))
    how = lineage.Transformation("DIRECT", "IDENTITY" if unchanged else "TRANSFORMATION", masking=masked)
    return [
        lineage.InputField(location.namespace, location.name, name, [how])
        for location, name in _origins(subject, stage, column)
    ]


def _origins(subject: Subject, stage: StagePlan, column: StoredColumn) -> Iterator[tuple[Location, str]]:
    if stage.verb == "publish":
        yield subject.datasets[stage.inputs[0]], column.name
    elif subject.outside:
        declared = stage.definition.columns.get(column.name)
        yield subject.outside, (declared and declared.path) or column.source or column.name
    for origin in column.origins if not subject.outside else ():
        holder, _, name = origin.rpartition(".")
        if name != "*" and (location := subject.datasets.get(holder)):
            yield location, name


def _assertions(stage: StagePlan, result: StageResult | None) -> dict[str, Any]:
    if not (result and result.checks):
        return {}
    made = [_assertion(stage, check) for check in result.checks]
    return {"dataQualityAssertions": quality.DataQualityAssertionsDatasetFacet(made, producer=PRODUCER)}


def _assertion(stage: StagePlan, check: CheckResult) -> quality.Assertion:
    column, _, constraint = check.name.rpartition(".")
    of_column = column in stage.definition.columns
    return quality.Assertion(
        assertion=constraint if of_column else check.name,
        success=check.passed,
        column=column if of_column else None,
        severity="error" if check.on_fail == "halt" else "warn",
        name=check.name,
        actual=check.detail,
    )


@attr.define
class PatternOpsRunFacet(RunFacet):
    """Leads from an event to the run in Echo, in the logs and in the trace."""

    run_id: str
    trace_id: str
    envelope: dict[str, Any] | None = None


def describe(notice: Notice, subject: Subject | None) -> Lineage:
    ended = notice if isinstance(notice, AttemptEnded) else None
    result = ended.result if ended else None
    envelope = ended.envelope.model_dump(mode="json") if ended else None
    own = PatternOpsRunFacet(notice.round.run_id, notice.round.trace_id, envelope, producer=PRODUCER)
    run_facets: dict[str, Any] = {"patternops_run": own}
    if error := notice.error if isinstance(notice, RunEnded) else result and result.error:
        run_facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(
            error, "python", producer=PRODUCER
        )
    if subject is None:
        return Lineage([], [], run_facets, {})
    return Lineage(inputs_of(subject, result), outputs_of(subject, result), run_facets, _job_facets(subject))


def _job_facets(subject: Subject) -> dict[str, Any]:
    pipeline, stage = subject.plan.definition, subject.stage
    facets: dict[str, Any] = {}
    if text := (stage.definition.description or stage.summary) if stage else pipeline.description:
        facets["documentation"] = documentation_job.DocumentationJobFacet(text, producer=PRODUCER)
    if pipeline.owner:
        owners = [ownership_job.Owner(pipeline.owner)]
        facets["ownership"] = ownership_job.OwnershipJobFacet(owners, producer=PRODUCER)
    if stage and stage.sql:  # As it is written, so with `$name` and not its value.
        facets["sql"] = sql_job.SQLJobFacet(stage.sql, "duckdb", producer=PRODUCER)
    return facets


class LineageSink:
    def __init__(self, options: NoOptions, site: Site) -> None:
        self._namespace = os.environ.get("OPENLINEAGE_NAMESPACE") or "default"

    @cached_property
    def _client(self) -> OpenLineageClient:
        if not is_set_up():
            raise TerminalError("it has no transport; set OPENLINEAGE_URL or OPENLINEAGE_CONFIG")
        return OpenLineageClient()

    def check(self) -> str:
        return f"the transport `{self._client.transport.kind}`, in the namespace `{self._namespace}`"

    def describe(self, notice: Notice, subject: Subject | None) -> Lineage:
        return describe(notice, subject)

    def send(self, notice: Notice, subject: Subject | None) -> None:
        match notice:
            case RunStarted():
                self._emit(notice, subject, RunState.START, notice.round.started_at)
            case RunEnded():
                self._emit(notice, subject, _end(notice.status), notice.at)
            case AttemptStarted():
                self._emit(notice, subject, RunState.START, notice.at, (notice.stage, notice.span_id))
            # A run has one end, and a skipped stage had no run.
            case AttemptEnded(envelope=end, revised=False) if end.status is not Status.SKIPPED:
                self._emit(notice, subject, _end(end.status), end.ended_at, (end.stage, end.span_id))

    def close(self) -> None:
        if "_client" in self.__dict__:
            self._client.close()  # Kafka's transport and the asynchronous one send only now.

    def _emit(
        self,
        notice: Notice,
        subject: Subject | None,
        state: RunState,
        at: datetime,
        attempt: tuple[str, str] | None = None,
    ) -> None:
        round_, lineage = notice.round, describe(notice, subject)
        name, run_id = round_.pipeline, _run_id(round_, round_.span_id)
        if window := round_.window:
            lineage.run_facets["nominalTime"] = nominal_time_run.NominalTimeRunFacet(
                window.start.isoformat(), window.end.isoformat(), producer=PRODUCER
            )
        if attempt and window:
            root = parent_run.Root(parent_run.RootRun(run_id), parent_run.RootJob(self._namespace, name))
            lineage.run_facets["parent"] = parent_run.ParentRunFacet(
                parent_run.Run(run_id), parent_run.Job(self._namespace, name), root, producer=PRODUCER
            )
        if attempt:
            name, run_id = f"{name}.{attempt[0]}", _run_id(round_, attempt[1])
        lineage.job_facets["jobType"] = job_type_job.JobTypeJobFacet(
            "BATCH", "PATTERNOPS", "TASK" if attempt else "DAG", producer=PRODUCER
        )
        self._client.emit(
            RunEvent(
                eventType=state,
                eventTime=at.isoformat(),
                producer=PRODUCER,
                run=Run(run_id, lineage.run_facets),
                job=Job(self._namespace, name, lineage.job_facets),
                inputs=lineage.inputs,
                outputs=lineage.outputs,
            )
        )


def _run_id(round_: Round, span_id: str) -> str:
    return str(generate_static_uuid(round_.started_at, span_id.encode()))


def _end(status: Status) -> RunState:
    return RunState.COMPLETE if status is Status.COMPLETED else RunState.FAIL
