"""Within the dbt process: parses a project, applies dbt's selectors, and describes what it has found."""

import copy
import hashlib
import json
from collections.abc import Iterator
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, BinaryIO

from dbt.artifacts.schemas.manifest import WritableManifest
from dbt.cli.main import dbtRunner
from dbt.context.base import Var
from dbt.context.configured import ConfiguredVar
from dbt.contracts.graph.manifest import Manifest
from dbt.parser.base import RelationUpdate
from dbt.parser.manifest import extended_mashumaro_encoder

from patternops_core.contracts.model_project import TIME_VARIABLES, ProjectGraph, ProjectNode
from patternops_core.contracts.plan import PlannedColumn, Table
from patternops_core.providers.dbt.invocation import (
    read_manifest,
    warehouse_arguments,
    with_variables,
    within_build,
)
from patternops_core.providers.dbt.manifests import MANIFEST_FILE
from patternops_core.providers.dbt.messages import BuildError, Parse, Parsed
from patternops_core.providers.dbt.setup import UNKNOWN

_BUILT = ("model", "seed", "snapshot", "function")
_KINDS = (*_BUILT, "source", "test", "unit_test")
# Two runs that differ in every part of their times.
_SAMPLE_TIMES = (
    ("2001-02-03 04:00:00+00:00", "2001-02-04 04:00:00+00:00", "2001-02-04 04:05:06+00:00"),
    ("2012-11-21 13:30:00+00:00", "2012-12-23 15:30:00+00:00", "2012-12-23 17:38:49+00:00"),
)
_NOT_ABOUT_ROWS = ("tags", "meta", "docs", "group", "access")


def serve(asked: BinaryIO, answers: BinaryIO) -> None:
    try:
        answer = _parse(Parse.model_validate_json(asked.readline()))
    except BuildError as error:
        answer = Parsed(failure=error.failure)
    answers.write(answer.model_dump_json().encode() + b"\n")


def _parse(job: Parse) -> Parsed:
    setup, models = job.setup, job.models
    arguments = warehouse_arguments(setup, job.scratch)
    first, second = (
        with_variables(setup.variables | setup.defaults | dict(zip(TIME_VARIABLES, times, strict=True)))
        for times in _SAMPLE_TIMES
    )
    chosen = [
        *(f"--select={each}" for each in models.select),
        *(f"--exclude={each}" for each in models.exclude),
    ]
    chosen += [f"--selector={models.selector}"] if models.selector else []
    manifest = read_manifest(job.parsed) if job.parsed else setup.manifest and _given(setup.manifest)
    read = _noting_variables()
    answer, manifest = within_build(partial(_describe, job), [*arguments, first, *chosen], manifest)
    if job.parsed or not answer.graph:
        return answer
    fixed = set() if setup.manifest else read & setup.defaults.keys()
    if not setup.manifest and (times := read.intersection(TIME_VARIABLES)):
        # Most models only paste the window into their SQL, which is rendered anew for each run.
        other = dbtRunner().invoke(["parse", *arguments, second])
        fixed |= times if not other.success or _settings(other.result) != _settings(manifest) else set()
    graph = answer.graph.model_copy(update={"fixed_variables": tuple(sorted(fixed))})
    return answer.model_copy(update={"graph": graph})


def _noting_variables() -> set[str]:
    """Give a set that gains the name of each var that a template asks for."""
    read: set[str] = set()

    def noting(original: Any) -> Any:
        def call(self: Any, var_name: str, *arguments: Any, **keywords: Any) -> Any:
            read.add(var_name)
            return original(self, var_name, *arguments, **keywords)

        return call

    for kind in (Var, ConfiguredVar):
        kind.__call__ = noting(kind.__call__)
    return read


def _settings(manifest: Any) -> dict[str, Any]:
    return {
        key: {name: value for name, value in node.to_dict().items() if name != "created_at"}
        for key, node in _members(manifest).items()
    }


def _given(file: Path) -> Any:
    try:
        return Manifest.from_writable_manifest(WritableManifest.read_and_check_versions(str(file)))
    except Exception as error:
        raise BuildError(
            f"dbt cannot read `{file.name}`; write it again with `dbt parse`", str(error)
        ) from None


def _refuse_stale(manifest: Any, config: Any) -> None:
    """Refuse a given manifest that would run other code, or write elsewhere, than the project would."""
    fix = "write it again with `dbt parse`, for this target"
    if manifest.metadata.adapter_type != config.credentials.type:
        raise BuildError(f"the manifest was made for `{manifest.metadata.adapter_type}`; {fix}")
    projects = config.load_dependencies()
    namers = {part: RelationUpdate(config, manifest, part) for part in ("database", "schema")}
    for node in (each for each in manifest.nodes.values() if each.resource_type == "model"):
        if node.package_name not in projects:
            continue  # It is another project's.
        file = Path(projects[node.package_name].project_root, node.original_file_path)
        if not file.is_file() or file.read_text("utf-8").split() != node.raw_code.split():
            raise BuildError(f"the manifest is older than {node.original_file_path}; {fix}")
        named = copy.copy(node)
        for part, namer in namers.items():
            namer(named, getattr(node.config, part))
            if (due := getattr(named, part)) != getattr(node, part) and UNKNOWN not in str(due).lower():
                raise BuildError(
                    f"the manifest has `{node.name}` in the {part} `{getattr(node, part)}`, and the target "
                    f"has it in `{due}`; {fix}"
                )


def _describe(job: Parse, task: Any) -> tuple[Parsed, Any]:
    manifest, config = task.manifest, task.config
    if job.setup.manifest and not job.parsed:
        _refuse_stale(manifest, config)
    environment = (*manifest.env_vars, *config.project_env_vars, *config.profile_env_vars)
    if not job.parsed:
        manifest.env_vars, manifest.files = {}, {}  # Only another parse would need them.
        (job.scratch / MANIFEST_FILE).write_bytes(manifest.to_msgpack(extended_mashumaro_encoder))
    task.graph = task.compiler.compile(manifest, write=False)
    try:
        selected = task.get_node_selector().get_selected(task.get_selection_spec(), warn_on_no_nodes=False)
    except Exception as error:
        raise BuildError("dbt cannot use the selection", str(error)) from None
    members, nodes = _members(manifest), dict[str, ProjectNode]()
    for key in TopologicalSorter({key: _parents(node) for key, node in members.items()}).static_order():
        node = members[key]
        pasted = [nodes[each].checksum for each in _parents(node) if not nodes[each].table]
        nodes[key] = _described(node, manifest, pasted, selected=key in selected, job=job)
    graph = ProjectGraph(
        nodes=nodes,
        start_hooks=tuple(each.raw_code for each in task.get_hooks_by_type("on-run-start")),
        end_hooks=tuple(each.raw_code for each in task.get_hooks_by_type("on-run-end")),
        outline=outline_of(manifest),
        threads=config.threads,
    )
    return Parsed(graph=graph, environment=environment), manifest


def outline_of(manifest: Any) -> str:
    """The database is left out, since it may not be known until a task resolves the connection."""
    places = {
        key: (_parents(node), node.resource_type in (*_BUILT, "source") and (node.schema, node.identifier))
        for key, node in _members(manifest).items()
    }
    return _digest(places)


def table_of(node: Any) -> Table:
    database = None if UNKNOWN in str(node.database).lower() else node.database
    return Table(database=database, schema_name=node.schema or "", name=node.identifier)


def _members(manifest: Any) -> dict[str, Any]:
    members = {**manifest.sources, **manifest.functions, **manifest.nodes, **manifest.unit_tests}
    return {key: node for key, node in sorted(members.items()) if node.resource_type in _KINDS}


def _parents(node: Any) -> list[str]:
    return sorted({each for each in node.depends_on_nodes if each.partition(".")[0] in _KINDS})


def _described(node: Any, manifest: Any, pasted: list[str], *, selected: bool, job: Parse) -> ProjectNode:
    kind = str(node.resource_type)
    common: dict[str, Any] = {"kind": kind, "package": node.package_name, "parents": _parents(node)}
    if kind in ("test", "unit_test"):
        tested = node.depends_on_nodes[0] if kind == "unit_test" else getattr(node, "attached_node", None)
        name = node.versioned_name if kind == "unit_test" else node.name
        return ProjectNode(
            **common, name=name, selected=selected, tested=tested, description=node.description
        )
    table = table_of(node)
    if kind == "source":
        freshness = _freshness(node) if job.setup.freshness and node.has_freshness else None
        return ProjectNode(**common, name=node.search_name, table=table, freshness=freshness)
    config, version = node.config, getattr(node, "version", None)
    is_built = not (node.is_ephemeral_model or node.is_external_node)
    settings = {key: value for key, value in config.to_dict().items() if key not in _NOT_ABOUT_ROWS}
    is_batched = config.materialized == "incremental" and config.incremental_strategy == "microbatch"
    return ProjectNode(
        **common,
        name=node.name if version is None else f"{node.name}_v{version}",
        selected=selected and is_built,
        table=None if node.is_ephemeral_model else table,
        materialized="microbatch" if is_batched else config.materialized,
        description=node.description,
        columns=tuple(
            PlannedColumn(name=each.name.lower(), type=each.data_type, description=each.description or None)
            for each in node.columns.values()
        ),
        tags=tuple(sorted(set(node.tags))),
        owner=_owner(node, manifest),
        code=node.raw_code,
        checksum=_digest(
            [node.raw_code or node.checksum.checksum, settings, str(table), pasted],
            sorted(_macro_texts(node, manifest, set())),
        ),
    )


def _macro_texts(node: Any, manifest: Any, seen: set[str]) -> Iterator[str]:
    for key in node.depends_on.macros:
        if key not in seen and key in manifest.macros:
            seen.add(key)
            yield manifest.macros[key].macro_sql
            yield from _macro_texts(manifest.macros[key], manifest, seen)


def _owner(node: Any, manifest: Any) -> str | None:
    if isinstance(stated := (node.config.meta or node.meta or {}).get("owner"), str):
        return stated
    name = getattr(node, "group", None)
    owner = next((each.owner for each in manifest.groups.values() if each.name == name), None)
    emails = [owner.email] if owner and isinstance(owner.email, str) else owner and owner.email
    return str(emails[0]) if emails else owner and owner.name


def _freshness(source: Any) -> str:
    limit = source.freshness.error_after or source.freshness.warn_after
    age = f"{limit.count} {limit.period}{'s' * (limit.count != 1)}"
    return f"the newest row of {source.search_name} is at most {age} old"


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]
