"""Within the dbt process: parses a project, applies dbt's selectors, and describes what it has found."""

from collections.abc import Callable
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, BinaryIO

from dbt.cli.main import dbtRunner
from dbt.parser.manifest import extended_mashumaro_encoder
from dbt.task.run import ModelRunner

from patternops_core.contracts.model_project import TIME_VARIABLES, ProjectGraph, ProjectNode
from patternops_core.contracts.plan import PlannedColumn, Table
from patternops_core.providers.dbt.files import digest_of
from patternops_core.providers.dbt.invocation import with_variables
from patternops_core.providers.dbt.messages import BuildError, decode, encode
from patternops_core.providers.dbt.warehouse.given_manifest import checked_files, read_given
from patternops_core.providers.dbt.warehouse.invocation import (
    read_manifest,
    warehouse_arguments,
    within_build,
)
from patternops_core.providers.dbt.warehouse.manifests import MANIFEST_FILE
from patternops_core.providers.dbt.warehouse.messages import Parse, Parsed
from patternops_core.providers.dbt.warehouse.parse_inputs import (
    config_variables,
    macro_texts,
    noting_environment,
    noting_variables,
    only_in_dotenv,
    variable_finder,
)
from patternops_core.providers.dbt.warehouse.setup import SECRET_PREFIX, UNKNOWN

_BUILT = ("model", "seed", "snapshot", "function")
_KINDS = (*_BUILT, "source", "test", "unit_test")
# Two runs that differ in every part of their times.
_SAMPLE_TIMES = (
    ("2001-02-03 04:00:00+00:00", "2001-02-04 04:00:00+00:00", "2001-02-04 04:05:06+00:00"),
    ("2012-11-21 13:30:00+00:00", "2012-12-23 15:30:00+00:00", "2012-12-23 17:38:49+00:00"),
)
_WINDOW_VARIABLES = {"window_start", "window_end"}
_REPLACING = ("insert_overwrite", "microbatch")
_REPEATABLE = ("table", "view", "seed", "snapshot", "materialized_view", "dynamic_table", "function")
_NOT_ABOUT_ROWS = ("tags", "meta", "docs", "group", "access", "on_error", "latest_version_pointer")


def serve(asked: BinaryIO, answers: BinaryIO) -> None:
    try:
        answer = _parse(decode(Parse, asked.readline()))
    except BuildError as error:
        answer = Parsed(failure=error.failure)
    answers.write(encode(answer))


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
    manifest = read_manifest(job.parsed) if job.parsed else setup.manifest and read_given(setup.manifest)
    read, environment = noting_variables(), noting_environment()
    graph, manifest = within_build(partial(_describe, job), [*arguments, first, *chosen], manifest)
    if missing := only_in_dotenv(environment, setup.project):
        raise BuildError(
            f"the project would use its default for {', '.join(missing)}, since `.env` is not read; set "
            "that in the environment wherever pipelines are read and run"
        )
    fixed = set(graph.fixed_variables)
    if not (job.parsed or setup.manifest):
        fixed |= read & setup.defaults.keys()
        if (times := read.intersection(TIME_VARIABLES)) and fixed.isdisjoint(TIME_VARIABLES):
            # The text does not show a var whose name is computed.
            other = dbtRunner().invoke(["parse", *arguments, second])
            fixed |= times if not other.success or _settings(other.result) != _settings(manifest) else set()
    return Parsed(
        graph=graph.model_copy(update={"fixed_variables": tuple(sorted(fixed))}),
        environment=tuple(each for each in environment if not each.startswith(SECRET_PREFIX)),
    )


def _settings(manifest: Any) -> dict[str, Any]:
    return {
        key: {name: value for name, value in node.to_dict().items() if name != "created_at"}
        for key, node in _members(manifest).items()
    }


def _describe(job: Parse, task: Any) -> tuple[ProjectGraph, Any]:
    manifest, config, setup = task.manifest, task.config, job.setup
    fixed: set[str] = set()
    if not job.parsed:
        files = checked_files(setup.manifest, manifest, config) if setup.manifest else manifest.files
        # A given manifest does not say which values these had, nor whether `vars.yml` has changed.
        unknown = [*setup.defaults, *setup.variables, *getattr(config, "vars_from_file", ())]
        names = {*TIME_VARIABLES, *(unknown if setup.manifest else ())}
        fixed = config_variables(names, manifest, files, config)
        manifest.env_vars, manifest.files = {}, {}  # Only another parse would need them.
        (job.scratch / MANIFEST_FILE).write_bytes(manifest.to_msgpack(extended_mashumaro_encoder))
    task.graph = task.compiler.compile(manifest, write=False)
    try:
        selected = task.get_node_selector().get_selected(task.get_selection_spec(), warn_on_no_nodes=False)
    except Exception as error:
        raise BuildError("dbt cannot use the selection", str(error)) from None
    members, nodes = _members(manifest), dict[str, ProjectNode]()
    named_in = variable_finder(_WINDOW_VARIABLES, config)
    for key in TopologicalSorter({key: _parents(node) for key, node in members.items()}).static_order():
        node = members[key]
        pasted = [nodes[each] for each in _parents(node) if not nodes[each].table]
        nodes[key] = _described(node, manifest, pasted, named_in, selected=key in selected, job=job)
    graph = ProjectGraph(
        nodes=nodes,
        start_hooks=tuple(each.raw_code for each in task.get_hooks_by_type("on-run-start")),
        end_hooks=tuple(each.raw_code for each in task.get_hooks_by_type("on-run-end")),
        outline=outline_of(manifest),
        threads=config.threads,
        fixed_variables=tuple(fixed),
    )
    return graph, manifest


def outline_of(manifest: Any) -> str:
    """The database is left out, since it may not be known until a task resolves the connection."""
    places = {
        key: (_parents(node), node.resource_type in (*_BUILT, "source") and (node.schema, node.identifier))
        for key, node in _members(manifest).items()
    }
    return digest_of(places)


def table_of(node: Any) -> Table:
    database = None if UNKNOWN in str(node.database).lower() else node.database
    return Table(database=database, schema_name=node.schema or "", name=node.identifier)


def _members(manifest: Any) -> dict[str, Any]:
    members = {**manifest.sources, **manifest.functions, **manifest.nodes, **manifest.unit_tests}
    return {key: node for key, node in sorted(members.items()) if node.resource_type in _KINDS}


def _parents(node: Any) -> list[str]:
    return sorted({each for each in node.depends_on_nodes if each.partition(".")[0] in _KINDS})


def _described(
    node: Any,
    manifest: Any,
    pasted: list[ProjectNode],
    named_in: Callable[[str], set[str]],
    *,
    selected: bool,
    job: Parse,
) -> ProjectNode:
    kind = str(node.resource_type)
    common: dict[str, Any] = {"kind": kind, "package": node.package_name, "parents": _parents(node)}
    if kind in ("test", "unit_test"):
        tested = node.depends_on_nodes[0] if kind == "unit_test" else getattr(node, "attached_node", None)
        name = node.versioned_name if kind == "unit_test" else node.name
        common["failures_table"] = table_of(node) if getattr(node, "should_store_failures", False) else None
        common["only_warns"] = kind == "test" and node.config.severity.lower() == "warn"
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
    if overloads := getattr(node, "overloads", None):
        settings["overloads"] = [each.to_dict() for each in overloads]
    if selected and is_built and kind == "model":
        _refuse_pointer(node)
    is_batched = config.materialized == "incremental" and config.incremental_strategy == "microbatch"
    macros = macro_texts(node, manifest)
    names_window = named_in("\n".join([node.raw_code, *macros])) & _WINDOW_VARIABLES
    return ProjectNode(
        **common,
        name=node.name if version is None else f"{node.name}_v{version}",
        selected=selected and is_built,
        table=None if node.is_ephemeral_model else table,
        materialized="microbatch" if is_batched else config.materialized,
        appends=_appends(config),
        uses_window=bool(names_window) or any(each.uses_window for each in pasted),
        full_refresh=config.full_refresh,
        description=node.description,
        columns=tuple(
            PlannedColumn(name=each.name.lower(), type=each.data_type, description=each.description or None)
            for each in node.columns.values()
        ),
        tags=tuple(sorted(set(node.tags))),
        owner=_owner(node, manifest),
        code=node.raw_code,
        checksum=digest_of(
            [
                node.raw_code or node.checksum.checksum,
                settings,
                str(table),
                [each.checksum for each in pasted],
            ],
            sorted(macros),
        ),
    )


def _refuse_pointer(model: Any) -> None:
    """Refuse the view that dbt 1.12 can add beside a model. It is no node, so it would have no classes."""
    has_pointer = getattr(ModelRunner, "_should_create_latest_version_pointer", None)
    if has_pointer and has_pointer(None, model):
        raise BuildError(
            f"classes and tests cannot be followed into the `latest_version_pointer` of `{model.name}`; "
            "set `latest_version_pointer: {enabled: false}`, and add a view model that selects from it"
        )


def _appends(config: Any) -> bool:
    """Say whether a second build may add the same rows again. That of a custom materialization may."""
    if config.materialized != "incremental":
        return config.materialized not in _REPEATABLE
    strategy = config.incremental_strategy
    return strategy == "append" or not (config.unique_key or strategy in _REPLACING)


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
