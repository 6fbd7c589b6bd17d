"""The operator for one stage. It translates; the core does the work and makes the decisions."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow import sdk
from airflow.sdk import BaseOperator, Connection
from structlog.contextvars import bind_contextvars

from patternops_airflow.release import is_before
from patternops_core.contracts.errors import StageError, classify_os_error
from patternops_core.contracts.plan import Plan, StagePolicy
from patternops_core.contracts.results import Decision, StageResult, Status
from patternops_core.contracts.sample import Sample
from patternops_core.definition.parameters import FORCE_PARAMETER, given_parameters
from patternops_core.definition.problems import UsageError
from patternops_core.policy.recovery import decide_failure


class StageRetryError(Exception):
    """An attempt failed, and the policy engine decided to retry it."""

    def __init__(self, message: str | None, decision: Decision) -> None:
        super().__init__(message)
        self.decision = decision


if not is_before(3, 3):

    class DecidedRetryPolicy(sdk.RetryPolicy):
        def evaluate(
            self,
            exception: BaseException,
            try_number: int,
            max_tries: int,
            context: sdk.Context | None = None,
        ) -> sdk.RetryDecision:
            if isinstance(exception, StageRetryError):
                return sdk.RetryDecision.retry(exception.decision.delay, exception.decision.reason)
            return sdk.RetryDecision.default()  # A signal, say: the core never saw it.


def retry_arguments(policy: StagePolicy) -> dict[str, Any]:
    if not is_before(3, 3):
        return {"retry_policy": DecidedRetryPolicy()}
    # A task cannot choose its delay. Doubling never waits less than a linear backoff would.
    return {"retry_exponential_backoff": policy.backoff != "fixed", "max_retry_delay": policy.max_delay}


try:
    from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException, AirflowSkipException
except ImportError:  # Airflow 3.1
    from airflow.exceptions import (  # type: ignore[no-redef, attr-defined]
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSkipException,
    )

if TYPE_CHECKING:
    from airflow.sdk import Context

    from patternops_airflow.lineage import KeptEnd
    from patternops_core.runtime.request import RunRequest
    from patternops_core.runtime.workspace import Workspace

_CONNECTION_FIELDS = ("host", "port", "login", "password", "schema")


class StageOperator(BaseOperator):
    _lineage: KeptEnd | None = None

    def __init__(self, *, plan: Plan, stage: str, own_schedule: bool = False, **arguments: Any) -> None:
        """`own_schedule` says that the DAG's schedule is the pipeline's."""
        super().__init__(**retry_arguments(plan.stages[stage].policy), **arguments)
        self.plan = plan
        self.stage = stage
        self.own_schedule = own_schedule

    def execute(self, context: Context) -> dict[str, Any]:
        from patternops_airflow.executors import refuse_unshared_disk_in_task
        from patternops_airflow.lineage import KeptEnd, provider_is_on
        from patternops_airflow.runs import RUNS_KEY
        from patternops_core.policy.after import WindowRun
        from patternops_core.runtime.stage import run_stage
        from patternops_core.runtime.workspace import Workspace

        try:
            refuse_unshared_disk_in_task(self.plan, self.stage, connection_secret)
        except UsageError as error:
            raise AirflowFailException(str(error)) from None
        workspace, ends, runs = Workspace(self.plan.environment, connection_secret), [], []
        for request in self._requests(workspace, context):
            self._lineage = KeptEnd(self.plan, self.stage, request.run_id) if provider_is_on() else None
            own = replace(request, own_sinks={"openlineage": self._lineage} if self._lineage else {})
            ends.append(result := run_stage(self.plan, self.stage, own, workspace))
            if result.delivered and result.window:
                runs.append(WindowRun(run_id=result.run_id, window=result.window, backfill=request.backfill))
            elif result.halts_run or result.status is Status.RETRYING:
                break  # Windows are taken oldest first, also after a retry.
        if not ends:
            raise AirflowSkipException("no window is due: each has been run, or waits for another dataset")
        if ends[-1].halts_run or ends[-1].status is Status.RETRYING or not runs:
            context["ti"].xcom_push("return_value", ends[-1].model_dump(mode="json"))
            raise _as_airflow_outcome(ends[-1])
        summary = next(each for each in reversed(ends) if each.delivered).model_dump(mode="json")
        for outlet in self.outlets:
            context["outlet_events"][outlet].extra = {key: summary[key] for key in _EVENT_KEYS} | {
                RUNS_KEY: [each.model_dump(mode="json") for each in runs]
            }
        return summary

    def _requests(self, workspace: Workspace, context: Context) -> list[RunRequest]:
        from patternops_airflow.runs import launch_of, page_of, run_id_in
        from patternops_core.runtime.launches import requests_of
        from patternops_core.runtime.request import RunRequest

        instance, run = context["ti"], context["dag_run"]
        launch, refusal = launch_of(self.plan, context, own_schedule=self.own_schedule)
        # Clearing a task does not reset `try_number`; it moves `max_tries` up instead.
        tries_before = max(0, instance.max_tries - (self.retries or 0))
        request = RunRequest(
            run_id=run_id_in(self.dag_id, self.plan, run.run_id),
            orchestrator="airflow",
            triggered_by=getattr(run, "triggering_user_name", None),
            link=page_of(self.dag_id, run.run_id),
            attempt=max(1, instance.try_number - tries_before),
            parameters=given_parameters(self.plan.definition, context["params"]),
            insisted=list(launch.settings),
            refusal=refusal,
            backfill=run.run_type == "backfill",
            force=context["params"].get(FORCE_PARAMETER) is True,
            secret=connection_secret,
            mark_logs=bind_contextvars,
            show_sample=self._log_sample,
        )
        try:
            return requests_of(workspace, self.plan, request, launch)
        except (StageError, OSError) as error:
            failure = (
                error if isinstance(error, StageError) else classify_os_error(error, "use the home folder")
            )
            policy = self.plan.stages[self.stage].policy.model_copy(update={"on_failure": "halt"})
            decision = decide_failure(failure.kind, request.attempt, policy)
            message = workspace.secrets.redact(str(failure))
        raise AirflowFailException(message) if decision.delay is None else StageRetryError(message, decision)

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        """The provider asks this of a task that has failed, too."""
        return self._lineage.facets() if self._lineage else None

    def _log_sample(self, sample: Sample) -> None:
        for record in sample.records:
            # The log viewer folds at `::group::` and links URLs. These escapes read the same as JSON.
            line = json.dumps(record, ensure_ascii=False).replace("::", ":\\u003a").replace("://", ":\\/\\/")
            self.log.info("A failing row: %s", line)


class LatenessOperator(BaseOperator):
    """Checks whether a pipeline is late. It succeeds either way, unless a sink could not be told."""

    def __init__(self, *, plan: Plan, watched_dag: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.plan = plan
        self.watched_dag = watched_dag

    def execute(self, context: Context) -> str:
        from patternops_airflow.runs import page_of
        from patternops_core.runtime.lateness import check_file

        link = page_of(self.watched_dag)
        return check_file(self.plan.file, self.plan.environment.profile, connection_secret, link)


_EVENT_KEYS = ("version", "total_rows", "rows_read", "rows_written", "rows_quarantined", "window")


def _as_airflow_outcome(result: StageResult) -> Exception:
    assert result.decision
    if result.status is Status.RETRYING:
        return StageRetryError(result.error, result.decision)
    message = " | ".join(filter(None, [result.error, result.decision.reason]))
    return AirflowFailException(message) if result.halts_run else AirflowSkipException(message)


def connection_secret(reference: str) -> str:
    """`name` is a connection's URI; `name:field` is one of its fields, or a key of its extra."""
    name, _, field = reference.partition(":")
    try:
        connection = Connection.get(name)
    except AirflowNotFoundException:
        raise LookupError(f"Airflow has no connection `{name}`; add it") from None
    if not field:
        return str(connection.get_uri())
    value = getattr(connection, field) if field in _CONNECTION_FIELDS else connection.extra_dejson.get(field)
    if value is None:
        raise LookupError(
            f"the Airflow connection `{name}` has no `{field}`; add it, as a field or to its extra"
        )
    return json.dumps(value) if isinstance(value, dict) else str(value)
