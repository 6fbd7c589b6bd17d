"""Within the dbt process: builds nodes as they are ordered, each by the runner that `dbt build` would use."""

import contextvars
import copy
import re
import sys
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC
from functools import partial
from types import SimpleNamespace
from typing import Any, BinaryIO

import dbt.tracking
import dbt_common.invocation
from dbt.adapters.factory import get_adapter
from dbt.artifacts.schemas.results import RunStatus, TestStatus
from dbt.artifacts.schemas.run import RunResult
from dbt.contracts.graph.nodes import CompiledNode
from dbt.node_types import RunHookType
from dbt.selected_resources import set_selected_resources
from dbt.task import group_lookup
from dbt.task.freshness import FreshnessRunner
from dbt.task.run import MicrobatchModelRunner

from patternops_core.contracts.plan import ModelPlan, Table
from patternops_core.contracts.results import CheckResult
from patternops_core.providers.dbt.invocation import TOOL, label, test_verdict, with_variables
from patternops_core.providers.dbt.messages import BuildError, decode, encode
from patternops_core.providers.dbt.warehouse.errors import build_error, was_refused
from patternops_core.providers.dbt.warehouse.graph import outline_of, table_of
from patternops_core.providers.dbt.warehouse.invocation import (
    read_manifest,
    warehouse_arguments,
    within_build,
)
from patternops_core.providers.dbt.warehouse.messages import (
    NOT_EVALUATED,
    Ending,
    Opening,
    Order,
    Report,
    ending_of,
)
from patternops_core.providers.dbt.warehouse.relation_cache import relist

_MOST_THREADS = 256  # The runner decides how many are at work.
_ERRORS = ("error", "runtime error", "partial success", "skipped")
# An adapter's own debug event is the only one that tells of a hook's error.
_ERROR_EVENTS = (
    "CatchableExceptionOnRun",
    "GenericExceptionOnRun",
    "InternalErrorOnRun",
    "LogOverloadResult",
    "AdapterEventDebug",
)
_PLAIN_SQL = ("table", "view", "incremental", "snapshot", "materialized_view", "dynamic_table")
_HARMLESS_HOOK = re.compile(
    r"(?i)\s*(grant|revoke|analyze|vacuum|comment|set|delete|create\s+(unique\s+)?index)\b[^;]*;?\s*"
)

_caught: contextvars.ContextVar[list[BaseException]] = contextvars.ContextVar("caught")
_commits: contextvars.ContextVar[list[str]] = contextvars.ContextVar("commits")
_sessions: list["Session"] = []


def serve(asked: BinaryIO, answers: BinaryIO) -> None:
    opening, turn = decode(Opening, asked.readline()), threading.Lock()

    def answer(report: Report) -> None:
        with turn:
            answers.write(encode(report))
            answers.flush()

    arguments = warehouse_arguments(opening.setup, opening.scratch)
    arguments.append(with_variables({**opening.setup.variables, **opening.variables}))
    arguments += ["--no-fail-fast", *(["--full-refresh"] if opening.full_refresh else [])]
    manifest = read_manifest(opening.parsed) if opening.parsed else None
    try:
        within_build(
            lambda task: Session(task, opening).serve(asked, answer),
            arguments,
            manifest,
            [_note_error, _note_commit],
        )
    except BuildError as error:
        answer(Report(failure=error.failure))
    raise BrokenPipeError  # Only a parent that has died stops asking.


def cancel() -> None:
    for session in _sessions:
        session.cancel(None)


def _note_error(event: Any) -> None:
    """Keep the exception behind a result, which has only its text. dbt fires these as it handles one."""
    if event.info.name in _ERROR_EVENTS and (error := sys.exception()):
        _caught.get([]).append(error)


def _note_commit(event: Any) -> None:
    if event.info.name == "SQLCommit":
        _commits.get([]).append(event.data.conn_name)


class Session:
    def __init__(self, task: Any, opening: Opening) -> None:
        self._task, self._opening = task, opening
        self._manifest, self._adapter = task.manifest, get_adapter(task.config)
        if outline_of(self._manifest) != opening.outline:
            raise BuildError(
                "with this run's connection and parameters, the dbt project has other models, tests or "
                "schemas than were planned; let those depend only on `target.name`, `target.schema` and the "
                "profile's `vars`, or reload the pipeline if the project has changed"
            )
        self._lock = threading.RLock()
        self._schemas: set[Any] | None = None
        self._compiled: set[str] = set()
        self._passed: dict[str, Any] = {}
        self._threads: dict[int, Any] = {}
        self._cancelled: set[int] = set()
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        projects = task.config.load_dependencies()
        for node in self._manifest.nodes.values():
            _forget_compilation(node)
            if node.resource_type == "seed":  # It may have been parsed in another checkout.
                node.root_path = projects[node.package_name].project_root
        self._manifest.build_flat_graph()
        group_lookup.init(self._manifest, set(opening.selected))
        set_selected_resources(set(opening.selected))
        # All tasks of a run are one invocation to the project's templates.
        dbt.tracking.active_user.run_started_at = opening.started_at.astimezone(UTC)
        dbt_common.invocation._INVOCATION_ID = str(uuid.uuid5(uuid.NAMESPACE_OID, opening.identity))
        _sessions.append(self)

    def serve(self, asked: BinaryIO, answer: Callable[[Report], None]) -> None:
        answer(Report(tool=TOOL, dialect=self._adapter.type()))
        threads = ThreadPoolExecutor(_MOST_THREADS)
        for line in asked:
            order = decode(Order, line)
            work = partial(self._carry_out, order, answer)
            if order.action in ("cancel", "cancel_all"):
                work = partial(self.cancel, order.number if order.action == "cancel" else None)
            threads.submit(contextvars.copy_context().run, work)
        self.cancel(None)

    def cancel(self, number: int | None) -> None:
        """Stop one order's query in the warehouse, or those of all."""
        connections = self._adapter.connections
        self._cancelled.update(list(self._threads) if number is None else [number])
        for each, thread in list(self._threads.items()):
            connection = connections.thread_connections.get(thread)
            if number in (None, each) and connection and connection.state == "open":
                with suppress(Exception), self._adapter.connection_named("cancel"):
                    connections.cancel(connection)

    def _carry_out(self, order: Order, answer: Callable[[Report], None]) -> None:
        self._threads[order.number] = self._adapter.connections.get_thread_identifier()
        found: dict[str, Any] = {"checks": []}
        try:
            if order.action == "build" and order.model:
                self._build(order, order.model, found)
            elif order.action == "test" and order.model:
                self._prepare(order.model)
                self._check(order, order.model.checks_after, found["checks"])
            elif order.table:
                found["columns"] = self._columns(order.table)
        except BuildError as error:
            found["failure"] = error.failure
        except Exception as error:
            found["failure"] = build_error("dbt failed", str(error), error).failure
        del self._threads[order.number]
        answer(Report(number=order.number, **found | {"checks": tuple(found["checks"])}))

    def _build(self, order: Order, model: ModelPlan, found: dict[str, Any]) -> None:
        """`found` gains what is known so far, which outlives an error."""
        was_listed = self._schemas is not None
        self._prepare(model)
        if model.kind == "end":
            self._end(order, model, found["checks"])
            return
        self._check(order, model.checks_before, found["checks"])
        if any(each.on_fail == "halt" and not each.passed for each in found["checks"]):
            return
        if model.kind == "start":
            self._run_hooks(self._task.safe_run_hooks, RunHookType.Start, {})
        else:
            node = self._manifest.expect(model.node)
            if order.is_stale and was_listed:
                relist(self._adapter, self._task.config, node)
            try:
                result = self._run(order, node)
            except BuildError:
                found["may_have_written"] = not self._was_rolled_back(node)
                raise
            rows = (result.adapter_response or {}).get("rows_affected")
            found["rows"] = rows if isinstance(rows, int) and rows >= 0 else None
            found |= {"built": True, "refreshed": self._is_refreshed(node), "sql": self._query_of(node)}

    def _end(self, order: Order, model: ModelPlan, verdicts: list[CheckResult]) -> None:
        """Run the tests that belong to no model and then, whatever they say, the last hooks."""
        error = None
        try:
            self._check(order, model.checks_before, verdicts)
        except BuildError as caught:
            if caught.failure.transient or order.number in self._cancelled:
                raise  # They run once, with the retry.
            error = caught
        own = {model.checks_before[each.name]: ending_of(each, None) for each in verdicts}
        self._run_hooks(self._task.after_run, list(self._as_results(order.endings | own)))
        if error:
            raise error

    def _was_rolled_back(self, node: Any) -> bool:
        """Only on PostgreSQL is it known that a model's hooks and grants share its transaction."""
        config, caught = node.config, _caught.get([])
        if (
            config.materialized not in _PLAIN_SQL
            or getattr(config, "incremental_strategy", "") == "microbatch"
        ):
            return False
        if node.compiled_code is None:
            return True
        if self._adapter.type() == "postgres":
            goes_on = bool(_commits.get([])) or any(
                not each.transaction or re.search(r"(?i)\bcommit\b", each.sql) for each in config.post_hook
            )
        else:
            goes_on = bool(config.post_hook or config.grants or config.persist_docs)
        return not goes_on and any(map(was_refused, caught[-1:]))

    def _prepare(self, model: ModelPlan) -> None:
        """Do what `dbt build` does before its first node, as far as this one needs."""
        task, adapter = self._task, self._adapter
        own = [model.node] if model.table else self._opening.selected if model.kind == "start" else []
        keys = {*own, *model.checks_before.values(), *model.checks_after.values()}
        with self._lock:
            missing = task.get_model_schemas(adapter, keys) - (self._schemas or set())
            if missing or self._schemas is None:
                with adapter.connection_named("master"):
                    try:
                        task.create_schemas(adapter, missing)
                    except Exception:  # Another task may have created one at the same moment.
                        task.create_schemas(adapter, missing)
                    if self._schemas is None:
                        task.populate_adapter_cache(adapter)
                self._schemas = missing | (self._schemas or set())
            for key in sorted(keys) if model.kind != "start" else ():
                self._prepare_parents(self._manifest.expect(key))

    def _prepare_parents(self, node: Any) -> None:
        for parent in map(self._manifest.expect, node.depends_on_nodes):
            if parent.unique_id in self._compiled:
                continue
            if parent.resource_type == "source":
                # A `publish` may have created it since the warehouse's tables were listed.
                relist(self._adapter, self._task.config, parent)
            elif getattr(parent, "is_ephemeral_model", False):
                # Its readers would otherwise compile it in several threads at once.
                self._prepare_parents(parent)
                self._run(Order(action="build"), parent)
            self._compiled.add(parent.unique_id)

    def _run(self, order: Order, node: Any) -> Any:
        if order.number in self._cancelled:
            raise BuildError("the attempt was stopped")
        _forget_compilation(node)
        if node.resource_type == "source":
            runner = FreshnessRunner(self._task.config, self._adapter, node, 1, 1)
        else:
            runner = self._task.get_runner(node)
        if isinstance(runner, MicrobatchModelRunner):
            runner.set_parent_task(self._task)
            # dbt asks before each batch whether its pool is closed, and nothing else of it.
            runner.set_pool(SimpleNamespace(is_closed=lambda: order.number in self._cancelled))
            self._bound_batches(runner, order)
        _caught.set(caught := list[BaseException]())
        _commits.set([])
        result = self._task.call_runner(runner)
        if result.status in _ERRORS:
            error = caught[-1] if caught else None
            said = str(error) if error and isinstance(runner, MicrobatchModelRunner) else result.message
            raise build_error(f"dbt failed in {label(node)}", said or "", error)
        return result

    def _bound_batches(self, runner: Any, order: Order) -> None:
        """Build what `dbt build` would at the window's end, and the whole window in any case."""
        if self._is_refreshed(runner.node):
            return  # The table is dropped, so all batches are built.
        unbounded = runner.get_microbatch_builder

        def bounded(model: Any) -> Any:
            builder = unbounded(model)
            builder.is_incremental &= not order.from_begin  # Otherwise it starts at the model's `begin`.
            if order.window:
                start, end = (each.astimezone(UTC) for each in (order.window.start, order.window.end))
                late = builder.offset_timestamp(end, model.config.batch_size, -model.config.lookback)
                builder.event_time_start = min(start, late) if builder.is_incremental else None
                builder.event_time_end = end
            return builder

        runner.get_microbatch_builder = bounded

    def _is_refreshed(self, node: Any) -> bool:
        stated = node.config.full_refresh
        return node.config.materialized == "incremental" and (
            self._opening.full_refresh if stated is None else stated
        )

    def _check(self, order: Order, checks: Mapping[str, str], verdicts: list[CheckResult]) -> None:
        """Run them all, even if one cannot be evaluated."""
        errors = []
        for name, key in checks.items():
            try:
                result = self._run_check(order, key)
            except BuildError as error:
                errors.append(error)
                verdicts.append(CheckResult(name=name, passed=False, on_fail="halt", detail=NOT_EVALUATED))
                continue
            if result.node.resource_type == "source":
                verdicts.append(_freshness_verdict(name, result))
            else:
                verdict = test_verdict(name, result, protected=order.protected)
                if not verdict.passed and getattr(result.node.config, "fail_calc", None) == "count(*)":
                    verdict = verdict.model_copy(update={"failed_rows": result.failures})
                verdicts.append(verdict)
        if errors:
            raise min(errors, key=lambda each: each.failure.transient)

    def _run_check(self, order: Order, key: str) -> Any:
        """The checks of a source belong to each model that reads it, and those take turns."""
        node, turn = self._manifest.expect(key), self._turns[key]
        while not turn.acquire(timeout=0.1):
            if order.number in self._cancelled:
                raise BuildError("the attempt was stopped")
        try:
            if key in self._passed:
                return self._passed[key]
            if getattr(node, "should_store_failures", False):
                relist(self._adapter, self._task.config, node)
            result = self._run(order, node)
            if result.status == "pass" and order.action == "build":
                self._passed[key] = result
            return result
        finally:
            turn.release()

    def _run_hooks(self, run: Callable[..., Any], *arguments: Any) -> None:
        with self._lock, self._adapter.connection_named("master"):
            self._task.node_results = []
            for hook in (each for each in self._manifest.nodes.values() if each.resource_type == "operation"):
                _forget_compilation(hook)
            _caught.set(caught := list[BaseException]())
            run(self._adapter, *arguments)
            for result in (each for each in self._task.node_results if each.status == "error"):
                raise build_error("dbt failed in a hook", result.message, caught[-1] if caught else None)

    def _as_results(self, endings: Mapping[str, Ending]) -> Any:
        for key, ending in endings.items():
            node = self._manifest.expect(key)
            if node.resource_type != "source":
                kind = TestStatus if node.resource_type in ("test", "unit_test") else RunStatus
                result = RunResult.from_node(node, kind(ending.status), ending.message)
                result.execution_time, result.failures = ending.seconds, ending.failures
                result.adapter_response = {} if ending.rows is None else {"rows_affected": ending.rows}
                yield result

    def _query_of(self, node: Any) -> str | None:
        config = node.config
        hooks = [each.sql for each in (*config.pre_hook, *config.post_hook)]
        if config.materialized not in _PLAIN_SQL or node.language != "sql":
            return None
        if not all(map(_HARMLESS_HOOK.fullmatch, hooks)) or getattr(config, "sql_header", None):
            return None
        if node.compiled_code is None:  # Each batch has compiled a copy of its own.
            with suppress(Exception), self._adapter.connection_named(node.unique_id, node):
                node = self._task.compiler.compile_node(copy.deepcopy(node), self._manifest, {})
        sql: str | None = node.compiled_code
        if sql is None or node.resource_type != "snapshot":
            return sql
        keys = [config.unique_key] if isinstance(config.unique_key, str) else config.unique_key
        time = config.updated_at or "null"
        added = ", ".join(
            f"coalesce({', '.join(keys) if part == 'dbt_scd_id' else 'null'}, {time}) as {name}"
            for part, name in config.snapshot_table_column_names.items()
        )
        return f"select *, {added} from (\n{sql}\n) as snapshotted"

    def _columns(self, table: Table) -> dict[str, str]:
        for node in (*self._manifest.sources.values(), *self._manifest.nodes.values()):
            is_named = node.identifier == table.name and not getattr(node, "is_ephemeral_model", False)
            if is_named and table.may_be(table_of(node)):
                relation = self._adapter.Relation.create_from(self._task.config, node)
                with self._adapter.connection_named(node.unique_id):
                    return {each.name: each.dtype for each in self._adapter.get_columns_in_relation(relation)}
        return {}


def _forget_compilation(node: Any) -> None:
    """dbt would not paste the ephemeral models into a node that it has compiled before."""
    if isinstance(node, CompiledNode):
        node.compiled, node.compiled_code, node._pre_injected_sql = False, None, None
        node.extra_ctes, node.extra_ctes_injected = [], False


def _freshness_verdict(name: str, result: Any) -> CheckResult:
    passed = result.status == "pass"
    halts = bool(result.node.freshness.error_after) if passed else result.status == "error"
    detail = f"the newest row of {result.node.search_name} is {result.age / 3600:,.1f} hours old"
    return CheckResult(name=name, passed=passed, on_fail="halt" if halts else "warn", detail=detail)
