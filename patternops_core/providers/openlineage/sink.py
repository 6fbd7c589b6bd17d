"""One OpenLineage run for each round of a pipeline, and under it one for each attempt."""

import os
from datetime import datetime
from functools import cached_property

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from openlineage.client.facet_v2 import job_type_job, nominal_time_run, parent_run
from openlineage.client.uuid import generate_static_uuid

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import NoOptions, Site
from patternops_core.contracts.results import Status
from patternops_core.contracts.telemetry import (
    AttemptEnded,
    AttemptStarted,
    Lineage,
    Notice,
    Round,
    RunEnded,
    RunStarted,
    Subject,
)
from patternops_core.providers.openlineage.facets import PRODUCER, describe
from patternops_core.providers.openlineage.provider import is_set_up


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
