"""One warm dbt process that builds the models of a run, as its stages ask for them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from itertools import count
from typing import Any

from patternops_core import disk
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.model_project import (
    BuilderSettings,
    ModelFindings,
    ModelOutcome,
    ModelRequest,
    ModelSettings,
    RunSettings,
)
from patternops_core.contracts.plan import Table
from patternops_core.contracts.results import StageResult
from patternops_core.providers.dbt.messages import fields_of
from patternops_core.providers.dbt.process import POLL_SECONDS, DbtProcess
from patternops_core.providers.dbt.variables import inert_variables
from patternops_core.providers.dbt.warehouse.manifests import Manifests
from patternops_core.providers.dbt.warehouse.messages import Ending, Opening, Order, Report, ending_of

_CANCEL_SECONDS = 5


class DbtBuilder:
    def __init__(
        self, manifests: Manifests, settings: BuilderSettings, check_deadline: Callable[[], None]
    ) -> None:
        graph, stamp = manifests.graph(check_deadline)
        variables, setup = inert_variables(settings.variables), manifests.setup
        parsed_with = {} if setup.manifest else setup.defaults  # A given manifest does not say.
        is_as_parsed = all(
            name in parsed_with and variables[name] == parsed_with[name] for name in graph.fixed_variables
        )
        self._numbers, self._lock = count(1), threading.Lock()
        self._waiting: dict[int, Future[Report]] = {}
        self._lost: StageError | None = None
        with ExitStack() as closers:
            scratch = closers.enter_context(disk.scratch_folder(settings.scratch))
            self._process = closers.enter_context(
                closing(DbtProcess("warehouse.session", scratch, setup.project))
            )
            opening = Opening(
                **fields_of(RunSettings, settings) | {"scratch": scratch, "variables": variables},
                setup=setup,
                parsed=manifests.manifest_file(stamp) if is_as_parsed else None,
            )
            with self._process.ended_when_late(check_deadline):
                self._process.send(opening)
                self._opened = self._process.receive(Report)
            if self._opened.failure:
                raise self._opened.failure.as_error()
            self._closers = closers.pop_all()
        self._reader = threading.Thread(target=self._read, name="patternops-dbt-reports", daemon=True)
        self._reader.start()

    @property
    def is_alive(self) -> bool:
        return self._lost is None

    def build(self, request: ModelRequest) -> ModelOutcome:
        return self._outcome("build", request)

    def test(self, request: ModelRequest) -> ModelOutcome:
        return self._outcome("test", request)

    def _outcome(self, action: str, request: ModelRequest) -> ModelOutcome:
        endings, protected = _endings(request), request.protected
        settings = fields_of(ModelSettings, request)
        report = self._ask(
            request.check_deadline, action=action, model=request.model, endings=endings, **settings
        )
        failure = report.failure
        error = failure.as_error(withheld=protected and failure.saw_rows) if failure else None
        if error and failure and protected and failure.saw_rows and not failure.transient:
            error = TerminalError(f"{error}; to see it, run that node with dbt itself")
        findings = fields_of(ModelFindings, report)
        return ModelOutcome(**findings, tool=self._opened.tool, dialect=self._opened.dialect, error=error)

    def columns(self, table: Table, check_deadline: Callable[[], None]) -> dict[str, str]:
        report = self._ask(check_deadline, action="describe", table=table)
        if report.failure:
            raise report.failure.as_error()
        return report.columns

    def close(self) -> None:
        self._process.kill()
        self._reader.join()
        self._closers.close()

    def _ask(self, check_deadline: Callable[[], None], **what: Any) -> Report:
        with self._lock:
            if self._lost:
                raise self._lost
            number = next(self._numbers)
            answer = self._waiting[number] = Future()
            self._process.send(Order(number=number, **what))
        try:
            while not wait([answer], POLL_SECONDS).done:
                check_deadline()
        except BaseException:
            # Other models go on, unless this one cannot be stopped by itself.
            if not self._stopped(Order(action="cancel", number=number), [answer]):
                self._stopped(Order(action="cancel_all"), list(self._waiting.values()))
                self._process.kill()
                self._reader.join()
            raise
        return answer.result()

    def _stopped(self, order: Order, answers: list[Future[Report]]) -> bool:
        """Cancel again each second, since a model that is between two queries has none to cancel."""
        for _ in range(_CANCEL_SECONDS):
            with self._lock:
                self._process.send(order)
            if not wait(answers, 1).not_done:
                return True
        return False

    def _read(self) -> None:
        try:
            while True:
                report = self._process.receive(Report)
                self._waiting.pop(report.number).set_result(report)
        except StageError as error:
            with self._lock:
                self._lost = error
                for answer in self._waiting.values():
                    answer.set_exception(error)


def _endings(request: ModelRequest) -> dict[str, Ending]:
    endings: dict[str, Ending] = {}
    for model, result in request.earlier:
        tests = model.checks_before | model.checks_after
        for key in tests.values():
            endings.setdefault(key, Ending(status="skipped"))  # Several stages may have a source's test.
        if model.kind == "end":  # Its result is that of an earlier attempt.
            continue
        endings |= {
            tests[each.name]: ending_of(each, result.error) for each in result.checks if each.name in tests
        }
        if model.table:
            endings[model.node] = _ending_of_build(result)
    return endings


def _ending_of_build(result: StageResult) -> Ending:
    """A stage fails with its tests, whereas dbt has built the model before them, or skips it after them."""
    if result.build:
        return Ending(status="success", seconds=result.seconds, rows=result.rows_written)
    if result.status != "failed" or any(each.on_fail == "halt" and not each.passed for each in result.checks):
        return Ending(status="skipped")
    return Ending(status="error", seconds=result.seconds, message=result.error)
