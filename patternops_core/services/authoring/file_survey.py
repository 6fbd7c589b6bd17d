"""Measures a file's first rows with the gate that a run would use, in a throwaway home."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import pyarrow as pa

from patternops_core.compiler.bindings import EMBEDDED_ENGINE, EMBEDDED_STORE
from patternops_core.contracts.attempt import Attempt, Run
from patternops_core.contracts.connection import Part, Reading, Source
from patternops_core.contracts.context import Window
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.errors import AmbiguousFormatError, TerminalError, UnclearFileError
from patternops_core.contracts.plan import StagePlan, StagePolicy
from patternops_core.contracts.profiles import ColumnProfile
from patternops_core.contracts.survey import PROSE, UNSETTLED, Survey, SurveyedColumn
from patternops_core.definition.columns import Column
from patternops_core.definition.pipeline import Acquire, Stage
from patternops_core.definition.reading import Read
from patternops_core.gate.governance.pii_detection import personal_looking
from patternops_core.gate.validate.profiling import profile_batch
from patternops_core.gate.validate.scan import scan_batch
from patternops_core.gate.validate.staged import Staged
from patternops_core.intake.acquire import acquire_batch
from patternops_core.runtime.attempts import open_attempt
from patternops_core.runtime.clocks import Deadline
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import column, count_where, fill, select
from patternops_core.sql.measures import count_rows
from patternops_core.sql.naming import match_columns

_HINTS = {
    "decimal": "numbers: declare `integer` if the mark parts thousands, else set `read.decimal`",
    "date_order": "dates: declare `date` or `datetime`, and set `read.date_order`",
}


@dataclass
class _FirstRows:
    part: Part
    most: int
    cut: bool = False

    @property
    def name(self) -> str:
        return self.part.name

    @property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        return self.part.columns

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        left = self.most
        for batch in self.part.read(wanted, warn):
            yield batch.slice(0, left)
            if (left := left - len(batch)) < 0:
                self.cut = True
                return


def survey_file(environment: Environment, source: Source, name: str, most_rows: int) -> Survey:
    """Profile a file. If it needs a `read` option, take the first guess that works."""
    try:
        return _survey(environment, source, name, most_rows, {})
    except UnclearFileError as error:
        for guess in error.guesses:
            with suppress(TerminalError):
                return _survey(environment, source, name, most_rows, guess)
        raise


def _survey(
    environment: Environment, source: Source, name: str, most_rows: int, guess: dict[str, str]
) -> Survey:
    acquire = Acquire.model_construct(object=name, read=Read.model_validate(guess))
    with _trial(environment, Stage(acquire=acquire)) as attempt:
        (whole,) = source.parts(Reading(acquire=acquire, scratch=attempt.scratch, on_close=attempt.on_close))
        part = _FirstRows(whole, most_rows)
        if not part.columns:
            raise TerminalError(f"`{name}` is empty")
        headers = [header for header, _ in part.columns]
        sources = {name: headers[place] for name, place in match_columns(Stage(), headers, "").items()}
        staged, hints = _scan(attempt, part, sources)
        profile = profile_batch(attempt.backend, staged)
        read = count_rows(attempt.backend, staged.relation)
        figures, personal = {each.name: each for each in profile.columns}, personal_looking(attempt, staged)
        prose = _with_prose(attempt, staged, [each.name for each in profile.columns if each.type == "text"])
        columns = []
        for each in staged.stored:
            known = figures.get(each.name) or ColumnProfile(name=each.name, type=each.type, nulls=0)
            columns.append(
                SurveyedColumn(
                    **known.model_dump() | ({} if each.settled else {"type": UNSETTLED}),
                    source=sources[each.name],
                    personal=personal.get(each.name, ()),
                    prose=each.type == "json" or each.name in prose,
                    hint=hints.get(each.name),
                )
            )
        return Survey(
            name=name,
            read=guess,
            rows=None if part.cut else read,
            profiled_rows=profile.rows,
            malformed_rows=read - profile.rows,
            columns=tuple(columns),
        )


@contextmanager
def _trial(environment: Environment, stage: Stage) -> Iterator[Attempt]:
    plan = StagePlan(
        name="trial",
        dataset="trial.trial",
        verb="acquire",
        definition=stage,
        fingerprint="",
        policy=StagePolicy(),
    )
    now = datetime.now(UTC)
    with tempfile.TemporaryDirectory(prefix="patternops-survey-") as home:
        embedded = {"home": home, "engine": EMBEDDED_ENGINE, "store": EMBEDDED_STORE}
        workspace, run = (
            Workspace(environment.model_copy(update=embedded)),
            Run("trial", "trial", Window(now, now), now, {}),
        )
        with open_attempt(workspace, plan, run, "UTC", {}, Deadline(None), lambda backend: {}) as attempt:
            yield attempt


def _scan(attempt: Attempt, part: Part, sources: Mapping[str, str]) -> tuple[Staged, dict[str, str]]:
    """Stage the rows. A column that can be read two ways is taken as text, and gets a hint."""
    hints: dict[str, str] = {}
    while True:
        texts = {name: Column(type="text", source=sources[name]) for name in hints}
        stage = attempt.stage.definition.model_copy(update={"columns": texts})
        own = replace(attempt, stage=attempt.stage.model_copy(update={"definition": stage}))
        assert stage.acquire
        try:
            return scan_batch(own, acquire_batch(own, stage.acquire, [part])), hints
        except AmbiguousFormatError as error:
            hints[error.column] = _HINTS[error.option]


def _with_prose(attempt: Attempt, staged: Staged, names: Sequence[str]) -> set[str]:
    tests = [fill("regexp_matches($text, $pattern)", text=column(name), pattern=PROSE) for name in names]
    counts = attempt.backend.fetch(select(map(count_where, tests), staged.relation)) if names else ()
    return {name for name, count in zip(names, counts, strict=True) if count}
