"""Runs a stage's `tests` through the real runtime, in a throwaway home and with no connection."""

import csv
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patternops_core.compiler.bindings import EMBEDDED_ENGINE, EMBEDDED_STORE
from patternops_core.compiler.environment import local_connection
from patternops_core.contracts.data import Data
from patternops_core.contracts.environment import Binding, Environment
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import Plan, StagePlan, StagePolicy, Strategy, dataset_name
from patternops_core.contracts.relation import QUARANTINE_SUFFIX, REASONS
from patternops_core.definition.columns import Column
from patternops_core.definition.pipeline import TEST_SOURCE, Acquire, Stage, StageTest, Write
from patternops_core.definition.problems import UsageError, advice
from patternops_core.definition.reading import Read
from patternops_core.definition.types import parse_value
from patternops_core.policy.windows import named_window
from patternops_core.registry import providers
from patternops_core.runtime.default_keys import lacks_key
from patternops_core.runtime.request import RunRequest
from patternops_core.runtime.stage import run_stage
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.data.datasets import query
from patternops_core.services.project.selection import select_stages
from patternops_core.sql.results import python_records


def engine_for_tests(environment: Environment) -> Binding:
    if not environment.store:  # A warehouse would keep a test's rows among the real ones.
        return EMBEDDED_ENGINE
    provider = providers.described("engine", environment.engine.type)
    if provider.is_a_service or (options := provider.on_one_machine(environment.engine.options)) is None:
        return EMBEDDED_ENGINE
    return environment.engine.model_copy(update={"options": options})


def engine_for_dataframes(environment: Environment) -> Binding:
    """Choose an engine that runs DataFrames, the profile's first. A TerminalError says what is lacking."""
    own = engine_for_tests(environment)
    others = (
        Binding(name="engine", type=name, options={}, reason="it runs DataFrames")
        for name in providers.names("engine")
    )
    for engine in (own, *others):
        provider = providers.described("engine", engine.type)
        if provider.runs_dataframes and not provider.is_a_service:
            Workspace(environment).create("engine", engine).check()
            return engine
    raise TerminalError("no installed engine runs DataFrames")


_Rows = Sequence[Mapping[str, Any]]

# A test is of a few rows, some of them bad on purpose, and is not worth a retry.
_POLICY = {"max_retries": 0, "on_failure": "halt", "quarantine_limit": "100%"}


class Verdict(Data):
    stage: str
    test: str
    failures: list[str]
    note: str | None = None
    """What could not be tested, and why."""


@dataclass(frozen=True)
class _Outcome:
    types: dict[str, str]
    rows: _Rows
    quarantined: _Rows


def run_tests(plans: Sequence[Plan], selectors: Sequence[str] = ()) -> Iterator[Verdict]:
    chosen = select_stages(plans, selectors)
    for plan in plans:
        for stage in map(plan.stages.__getitem__, chosen.get(plan.name, ()) if selectors else plan.stages):
            for name, test in stage.definition.tests.items():
                try:
                    failures, note = _tested(plan, stage, test)
                except (TerminalError, UsageError, ValueError) as error:
                    failures, note = [str(error)], None
                yield Verdict(stage=stage.dataset, test=name, failures=failures, note=note)


def _tested(plan: Plan, stage: StagePlan, test: StageTest) -> tuple[list[str], str | None]:
    zone, function = plan.definition.schedule.timezone, stage.definition.dataframe

    def outcome(engine: Binding, form: Strategy | None) -> _Outcome:
        with tempfile.TemporaryDirectory(prefix="patternops-test-") as folder:
            return _run(plan, stage.model_copy(update={"strategy": form}), test, engine, Path(folder))

    if not function:
        return _unexpected(test, outcome(engine_for_tests(plan.environment), stage.strategy), zone), None
    of_sql = outcome(EMBEDDED_ENGINE, None)
    failures = _unexpected(test, of_sql, zone)
    try:
        engine = engine_for_dataframes(plan.environment)
    except TerminalError as error:
        return failures, f"only the SQL was tested, and `{function}` was not compared with it: {error}"
    of_function = outcome(engine, Strategy(kind="dataframe", reason="it is being tested"))
    return failures + [
        f"`{function}` differs from the SQL: {each}" for each in _disagreements(of_sql, of_function)
    ], None


def _run(plan: Plan, stage: StagePlan, test: StageTest, engine: Binding, folder: Path) -> _Outcome:
    isolated = {
        "home": str(folder),
        "engine": EMBEDDED_ENGINE,
        "store": EMBEDDED_STORE,
        "scaling": None,
        "zones": {},
        "state_url": None,
        "mask_key": None,
        "production": False,
        "policies": (),
        "samples": 0,
        "telemetry": None,
    }
    environment = plan.environment.model_copy(update=isolated)
    given = {dataset_name(name, plan.name): rows for name, rows in test.given.items()}
    if stage.sent_columns:  # The given rows have their parents' columns already.
        stage = stage.model_copy(update={"inputs": (), "sent_columns": ()})
    for dataset in stage.reads:
        types = {name: Column(type=type_) for name, type_ in stage.input_types.get(dataset, {}).items()}
        feeder = StagePlan(
            name=dataset.partition(".")[2],
            dataset=dataset,
            verb="acquire",
            definition=Stage(acquire=Acquire(object="given"), columns=types),
            fingerprint="",
            policy=StagePolicy(max_retries=0, quarantine_limit="0"),
        )
        header = plan.definition.model_copy(update={"pipeline": feeder.pipeline, "parameters": {}})
        upstream = Plan(
            file=plan.file,
            definition=header,
            environment=environment,
            stages={feeder.name: _fed(feeder, given[dataset], folder)},
        )
        if error := run_stage(upstream, feeder.name, RunRequest(run_id="given")).error:
            raise TerminalError(f"the rows given for {dataset} do not fit it: {error}")
    stage = stage.model_copy(update={"policy": stage.policy.model_copy(update=_POLICY), "window_batches": {}})
    if stage.definition.acquire:
        stage = _fed(stage, test.given[TEST_SOURCE], folder)
    window = named_window(plan.windows, test.window) if test.window else None
    request = RunRequest(run_id="test", window=window, parameters=test.parameters, stages=[stage.name])
    on_engine = environment.model_copy(update={"engine": engine})
    tested = plan.model_copy(update={"environment": on_engine, "stages": plan.stages | {stage.name: stage}})
    result = run_stage(tested, stage.name, request)
    if result.error:
        raise TerminalError(result.error)
    workspace, name = Workspace(environment), f'"{plan.name}"."{stage.name}'
    return _Outcome(
        {column.name: column.type for column in result.columns},
        _records(workspace, f'{name}"'),
        _records(workspace, f'{name}{QUARANTINE_SUFFIX}"'),
    )


def _unexpected(test: StageTest, found: _Outcome, zone: str) -> list[str]:
    failures = [] if test.expect is None else _differences("row", test.expect, found.rows, found.types, zone)
    texts = dict.fromkeys([*found.types, REASONS], "text")
    return failures + _differences("quarantined row", test.quarantine, found.quarantined, texts, zone)


def _disagreements(wanted: _Outcome, found: _Outcome) -> list[str]:
    others = [
        f"`{name}` is {found.types.get(name)}, not {type_}; cast it, or declare it under `columns`"
        for name, type_ in wanted.types.items()
        if found.types.get(name) != type_
    ]

    def rounded(rows: _Rows) -> _Rows:
        return [
            {name: f"{each:.12g}" if isinstance(each, float) else each for name, each in row.items()}
            for row in rows
        ]

    return others or [
        *_unmatched("row", rounded(wanted.rows), rounded(found.rows), list(wanted.types)),
        *_unmatched("quarantined row", wanted.quarantined, found.quarantined, [*wanted.types, REASONS]),
    ]


def _fed(stage: StagePlan, rows: _Rows, folder: Path) -> StagePlan:
    """Make a stage read these rows in place of its source."""
    acquire, file = stage.definition.acquire, folder / f"{stage.dataset}.csv"
    assert acquire
    lacking = [column.source or name for name, column in stage.definition.columns.items()]
    names = list(dict.fromkeys([*(key for row in rows for key in row), *lacking]))
    with file.open("w", encoding="utf-8", newline="") as opened:
        writer = csv.DictWriter(opened, names)
        writer.writeheader()
        writer.writerows(rows)
    formats = acquire.read.model_dump(include={"decimal", "date_order", "nulls", "timezone"})
    read = Read(
        **formats, delimiter=",", quote='"', header_row=1, first_data_row=2, footer_rows=0, subtotals="keep"
    )
    incremental = None if acquire.per or stage.definition.reads_log else acquire.incremental
    acquire = Acquire(object=file.name, read=read, where=acquire.where, incremental=incremental)
    columns = {
        name: column.model_copy(update={"path": None}) for name, column in stage.definition.columns.items()
    }
    write = Write() if lacks_key(stage) else stage.definition.write  # Only the source's table knows the key.
    definition = stage.definition.model_copy(update={"acquire": acquire, "columns": columns, "write": write})
    return stage.model_copy(update={"definition": definition, "connection": local_connection(file)})


def _records(workspace: Workspace, table: str) -> list[dict[str, Any]]:
    with query(workspace, f"select * from {table}") as rows:
        return [record for batch in rows.open() for record in python_records(batch)]


def _differences(what: str, expected: _Rows, found: _Rows, types: Mapping[str, str], zone: str) -> list[str]:
    """Compare rows in any order, by the columns that the expected rows name."""
    names = list(dict.fromkeys(name for row in expected for name in row)) or list(types)
    for name in (name for name in names if name not in types):
        raise UsageError(f"there is no column `{name}`; {advice(name, types)}")

    def typed(name: str, value: Any) -> Any:
        if name == REASONS:
            return sorted([value] if isinstance(value, str) else value or ())
        return None if value is None else parse_value(str(value), types[name], zone)

    return _unmatched(
        what, [{name: typed(name, row.get(name)) for name in names} for row in expected], found, names
    )


def _unmatched(what: str, expected: _Rows, found: _Rows, names: Sequence[str]) -> list[str]:
    def shown(row: Mapping[str, Any]) -> str:
        return (
            "{" + ", ".join(f"{name}: {'null' if row[name] is None else row[name]}" for name in names) + "}"
        )

    wanted, actual = Counter(map(shown, expected)), Counter(map(shown, found))
    return [
        *(f"missing {what}: {row}" for row in (wanted - actual).elements()),
        *(f"unexpected {what}: {row}" for row in (actual - wanted).elements()),
    ]
