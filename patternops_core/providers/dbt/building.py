"""One build, within the dbt process: parse, choose, load, run, and answer."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from patternops_core.contracts.results import CheckResult, ProjectBuild
from patternops_core.providers.dbt.database import DATABASE
from patternops_core.providers.dbt.files import PROJECT_FILE
from patternops_core.providers.dbt.invoking import Dbt
from patternops_core.providers.dbt.messages import Answer, BuildError, Failure, Job
from patternops_core.providers.dbt.selection import Selection, label

_BUILT_IN_PACKAGES = ("dbt", "dbt_duckdb")


def serve(asked: BinaryIO, answers: BinaryIO) -> None:
    job, rows = Job.model_validate_json(asked.readline()), None
    try:
        answer, rows = _build(job, asked)
    except BuildError as error:
        answer = Answer(failure=error.failure)
    except Exception as error:
        what = f"running dbt raised {type(error).__name__}"
        answer = Answer(failure=Failure(what=what, said=str(error), saw_rows=True))
    asked.close()  # The parent may still be writing, and reads only afterwards.
    answers.write(answer.model_dump_json().encode() + b"\n")
    if rows is not None:
        with pa.ipc.new_stream(answers, rows.schema) as writer:
            for batch in rows:
                writer.write_batch(batch)


def _build(job: Job, inputs: BinaryIO) -> tuple[Answer, pa.RecordBatchReader]:
    dbt = Dbt(job)
    manifest = dbt.parse()
    selection = Selection(manifest, job)
    build = ProjectBuild(
        tool=f"dbt {version('dbt-core')}",
        model=label(selection.model),
        files=_digest(manifest),
        lineage=selection.lineage,
    )
    DATABASE.expect(job, selection, inputs)
    results = dbt.build(manifest, selection)
    _refuse_errors(results, selection)
    checks = [_check(each, job) for each in results if each.node.resource_type == "test"]
    checks.sort(key=lambda check: check.name)
    answer = Answer(build=build, checks=tuple(checks), warnings=tuple(selection.warnings))
    return answer, DATABASE.rows_of(selection.model)


def _refuse_errors(results: list[Any], selection: Selection) -> None:
    for result in sorted(results, key=lambda each: each.node.unique_id):
        if result.status in ("error", "runtime error", "partial success"):
            raise BuildError(f"dbt failed in {label(result.node)}", result.message or "", saw_rows=True)
    ran = {result.node.unique_id for result in results if result.status != "skipped"}
    for node in selection.nodes:
        if node.unique_id not in ran and node.config.materialized != "ephemeral":
            raise BuildError(f"dbt did not run {label(node)}")


def _check(result: Any, job: Job) -> CheckResult:
    config, passed = result.node.config, result.status == "pass"
    # With `error_if`, a test of the severity `error` may only warn.
    halts = config.severity.lower() == "error" if passed else result.status == "fail"
    # Any other `fail_calc` gives a figure that is made of values.
    shown = config.fail_calc == "count(*)" or not job.protected
    detail = f"the dbt test counts {result.failures or 0:,}" if shown else "the dbt test's figure is withheld"
    return CheckResult(
        name=f"dbt.{result.node.name}",
        passed=passed,
        on_fail="halt" if halts else "warn",
        detail="the dbt test passes" if passed else detail,
    )


def _digest(manifest: Any) -> str:
    """Of every file that dbt has read, by its place in its package, so that it is the same in any folder."""
    files = {}
    for file in manifest.files.values():
        if file.project_name not in _BUILT_IN_PACKAGES:
            for name in (file.path.original_file_path, PROJECT_FILE):
                files[f"{file.project_name}/{name}"] = Path(file.path.project_root, name)
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        with path.open("rb") as opened:
            digest.update(f"{name}\0".encode() + hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()[:32]
