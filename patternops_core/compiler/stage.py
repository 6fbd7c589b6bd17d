"""Compiles one stage: first what it reads, then, once those are planned, what it yields."""

import os
from fnmatch import fnmatch
from functools import partial

from patternops_core.compiler import (
    columns,
    connections,
    messages,
    model_projects,
    registered,
    requests,
    rules,
    splitting,
    windows,
    writing,
)
from patternops_core.compiler.engine import review_on_engine, strategy_of
from patternops_core.compiler.environment import local_connection
from patternops_core.compiler.policies import resolve_policy
from patternops_core.compiler.scope import Report, Scope
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.plan import StagePlan, Verb, dataset_name, fingerprint_of, meaning_of
from patternops_core.contracts.relation import QUARANTINE_SUFFIX
from patternops_core.contracts.results import Action
from patternops_core.definition.document import Place, Substituted, read_source
from patternops_core.definition.fields import uses_key
from patternops_core.definition.pipeline import (
    LOCAL_CONNECTION,
    TEST_SOURCE,
    VERBS,
    Acquire,
    Publish,
    Transform,
)
from patternops_core.definition.placeholders import as_pattern, with_any_case_ending
from patternops_core.definition.problems import DefinitionError, advice, listed
from patternops_core.policy.governance import decide_publication
from patternops_core.registry import providers
from patternops_core.sql.analysis import WINDOW_PARAMETERS, ParsedSql, parse_predicate, parse_query
from patternops_core.sql.row_by_row import is_row_by_row

_DATASET_KEYS = ("columns", "other_columns", "checks", "write", "tests")


class StageCompiler:
    def __init__(self, scope: Scope, name: str) -> None:
        self.scope = scope
        self.name = name
        self.stage = scope.pipeline.stages[name]
        self.place: Place = ("stages", name)
        self.damaged = name in scope.reading.damaged_stages
        self.sql: ParsedSql | None = None
        self.report_sql: Report = scope.within((*self.place, "transform", "sql"))
        self._review_keys()
        self.inputs = list(dict.fromkeys(filter(None, self._inputs())))
        self.referenced = list(dict.fromkeys(rules.referenced_datasets(scope, name)))

    def waits_for(self) -> list[str]:
        stages, own = self.scope.pipeline.stages, f"{self.scope.pipeline.pipeline}."
        for index, name in enumerate(self.stage.after):
            if name not in stages:
                self._report(("after", index), f"unknown stage `{name}`; {advice(name, stages)}")
        read = [
            dataset.removeprefix(own)
            for dataset in [*self.inputs, *self.referenced]
            if dataset.startswith(own)
        ]
        return [name for name in dict.fromkeys([*read, *self.stage.after]) if name in stages]

    def plan(self) -> StagePlan | None:
        """None if too little of the stage could be read to say what it yields."""
        stage, scope = self.stage, self.scope
        known = columns.known_columns(scope, self.name, self.inputs, self.sql, self.report_sql)
        splitting.review_split(scope, self.name, self.inputs)
        rules.review_columns(scope, self.name)
        named = columns.published_columns(scope, self.inputs) if stage.publish else known
        rules.review_checks(scope, self.name, named)
        source = stage.acquire and scope.settings.environment.connections.get(stage.acquire.from_)
        from_table = bool(source and "keys" in connections.abilities(source))
        writing.review_writing(scope, self.name, self.inputs, named, from_table=from_table)
        tree = self.sql.tree if self.sql else None
        messages.review_posting(scope, self.name, self.inputs, named)
        project = model_projects.bound_project(scope, self.name)
        stage = rules.with_expectations(scope, self.name, named)
        connection = code = None
        if not scope.leaves_out(self.name):  # One that is left out needs nothing of the profile.
            connection, code = self._connection(stage.acquire or stage.publish), self._code()
            connection = connection or registered.bound_connection(scope, self.name, self.inputs)
            registered.review_metadata(scope, self.name, self.inputs)
            self._review_mask_key()
            review_on_engine(scope, self.name, self.sql, self.report_sql, named)
        requests.review_requests(scope, self.name, self.inputs, connection)
        self._review_tests()
        if stage.publish and connection:
            self._review_publication(stage.publish, connection)
        if stage.acquire and connection:
            messages.review_rivals(scope, self.name, stage.acquire, connection)
        if self.damaged or len(stage.verbs) != 1:
            return None
        verb: Verb = stage.verbs[0]  # type: ignore[assignment]
        text = self.sql.text if self.sql else None
        predicates = [parse_predicate(text) for text in stage.predicates.values()]
        parameters = {name for sql in [self.sql, *predicates] if sql for name in sql.parameters}
        parameters.update(stage.acquire.names if stage.acquire else stage.placeholders)
        by_window = stage.output_mode == "window" or bool(stage.acquire and stage.acquire.partition)
        sources = [each for each in self._read_plans() if each.dataset in self.inputs]
        changes = stage.changes and dataset_name(stage.changes, scope.pipeline.pipeline)
        to_topic = bool(stage.publish and connection and "messages" in connections.abilities(connection))
        writing.review_repeats(scope, self.name, tree, sources, to_topic=to_topic)
        uses_window = by_window or not parameters.isdisjoint(WINDOW_PARAMETERS)
        batches = [each.dataset for each in self._read_plans() if each.holds_one_window]
        return StagePlan(
            name=self.name,
            dataset=f"{scope.pipeline.pipeline}.{self.name}",
            verb=verb,
            definition=stage,
            fingerprint=fingerprint_of(meaning_of(stage, text, code)),
            policy=resolve_policy(scope, self.name, self.inputs),
            inputs=tuple(self.inputs),
            referenced=tuple(self.referenced),
            in_place={each.dataset: each for each in self._read_plans() if each.definition.in_place},
            upstream_classes=self._upstream_classes(),
            input_types=self._input_types(),
            sql=text,
            strategy=strategy_of(scope, stage),
            connection=connection,
            project=project,
            code=code,
            metadata=registered.metadata_of(scope.settings, stage),
            profile_options=scope.settings.stage_options.get(stage.use or "", {}),
            columns=known.stored + writing.added_columns(stage),
            columns_complete=known.complete,
            checks=rules.planned_checks(stage),
            uses_window=uses_window,
            sends_requests=bool(connection and "query" in connections.abilities(connection)),
            sent_columns=requests.sent_columns(scope, self.name),
            per_window=windows.is_per_window(scope, self.name, uses_window, batches),
            to_topic=to_topic,
            former_names=columns.former_names(scope, self.name),
            renamed_columns=columns.renamed_columns(scope, self.name, named.stored, sources),
            declared_texts=tuple(each.name for each in named.checked if each.type == "text"),
            row_by_row=bool(tree and changes and is_row_by_row(tree, changes)),
            grows=stage.write_mode != "replace" or writing.growing_input(tree, sources) is not None,
            may_inherit_classes=model_projects.may_inherit_classes(
                scope, connection if stage.acquire else None
            ),
            watchable=connections.is_watchable(stage.acquire, connection),
        )

    def _review_keys(self) -> None:
        stage, verbs = self.stage, self.stage.verbs
        if self.name.endswith(QUARANTINE_SUFFIX):
            self._report(
                (), f"names that end in `{QUARANTINE_SUFFIX}` are reserved; choose another", at_key=True
            )
        if len(verbs) > 1:
            self._report((verbs[1],), f"a stage has one verb, not {listed(verbs)}; split it", at_key=True)
        if not verbs and not self.damaged:
            self._report((), f"the stage `{self.name}` has no verb; add one of {listed(VERBS)}", at_key=True)
        for key in stage.model_fields_set:
            if (word := key.rstrip("_")) in ("with", "connection") and verbs and not stage.use:
                self._report((word,), f"only a `use` stage takes `{word}`; remove it", at_key=True)
            if key == "inputs" and verbs and not stage.runs_outside_code:
                message = "only a `use` stage, or a transform with a `project`, takes `inputs`; remove it"
                self._report(("inputs",), message, at_key=True)
            if key in _DATASET_KEYS and stage.publish:
                fix = (
                    "put it inside `publish`" if key == "write" else "move it to the stage that it publishes"
                )
                self._report((key,), f"a `publish` stage has no dataset, so no `{key}`; {fix}", at_key=True)

    def _inputs(self) -> list[str | None]:
        stage, scope = self.stage, self.scope
        if stage.publish:
            return [scope.dataset_at(stage.publish.dataset, (*self.place, "publish", "dataset"))]
        if stage.acquire and stage.acquire.per:
            return [scope.dataset_at(stage.acquire.per, (*self.place, "acquire", "per"))]
        if stage.transform and not stage.project and (text := self._sql_text(stage.transform)) is not None:
            self.sql = parse_query(text, scope.pipeline.pipeline)
            scope.review_sql(self.sql, self.report_sql)
            return [
                scope.dataset(name, partial(self.report_sql, at)) for name, at in self.sql.datasets.items()
            ]
        return [
            scope.dataset_at(name, (*self.place, "inputs", index)) for index, name in enumerate(stage.inputs)
        ]

    def _sql_text(self, transform: Transform) -> str | None:
        if (transform.sql is None) == (transform.sql_file is None):
            self._report(("transform",), "a transform needs either `sql` or `sql_file`; give exactly one")
        if transform.sql_file is None:
            return transform.sql
        document = self.scope.document
        place = (*self.place, "transform", "sql_file")
        node, path = document.node_at(place), document.named_file(place)
        if not path.is_file():
            self._report(
                ("transform", "sql_file"),
                f"there is no file `{transform.sql_file}` beside "
                f"{'this base' if node.source else 'the pipeline'}; add it",
            )
            return None
        try:
            source = read_source(path)
        except DefinitionError as error:
            document.problems.extend(error.problems)
            return None
        document.included.append(source)
        substitute, known = document.substitute.get(self.name), len(document.problems)
        sql = substitute(source) if substitute else Substituted(source.text, source.text, ())
        if not substitute and (offset := source.text.find("${var:")) >= 0:
            document.problems.append(source.problem_at(offset, "unknown variable; give it under `vars`"))
        self.report_sql = lambda offset, message: document.problems.append(
            source.problem_at(sql.written_offset(offset), message + document.context(node))
        )
        return None if document.problems[known:] else sql.text

    def _connection(self, use: Acquire | Publish | None) -> Binding | None:
        if use is None:
            return None
        verb, key, name = (
            ("acquire", "from", use.from_) if isinstance(use, Acquire) else ("publish", "to", use.to)
        )
        local = local_connection(self.scope.document.source.path)
        known = {LOCAL_CONNECTION: local, **self.scope.settings.environment.connections}
        if name not in known:
            fix = advice(name, known, "add it under `connections` in the profile (patternops.yaml)")
            self._report((verb, key), f"unknown connection `{name}`; {fix}")
            return None
        provider = providers.resolve("connection", known[name].type)
        if verb not in provider.verbs:
            self._report((verb, key), f"a `{provider.name}` connection cannot {verb}; use another")
        unmet = [*connections.unmet_needs(use, provider), *messages.topic_problems(use, provider)]
        for place, message in [*unmet, *provider.review(use)]:
            self._report((verb, *place), message)
        return known[name]

    def _code(self) -> str | None:
        name, known = self.stage.use, self.scope.settings.stage_code
        if name and name not in known:
            fix = f"install its package, or add `{name}: module:function` under `stages` in patternops.yaml"
            self._report(("use",), f"no stage is registered as `{name}`; {advice(name, known, fix)}")
        return known.get(name or "")

    def _review_tests(self) -> None:
        pipeline = self.scope.pipeline.pipeline
        needed = (
            [*self.referenced, f"{pipeline}.{TEST_SOURCE}"]
            if self.stage.acquire
            else [*self.inputs, *self.referenced]
        )
        short = {dataset: dataset.removeprefix(f"{pipeline}.") for dataset in needed}
        for name, test in self.stage.tests.items() if not self.stage.publish else ():
            if {dataset_name(key, pipeline) for key in test.given} != short.keys():
                self._report(
                    ("tests", name, "given"), f"`given` must have rows for exactly {listed(short.values())}"
                )

    def _read_plans(self) -> list[StagePlan]:
        return list(filter(None, map(self.scope.planned.get, [*self.inputs, *self.referenced])))

    def _upstream_classes(self) -> dict[str, str]:
        dataset = f"{self.scope.pipeline.pipeline}.{self.name}"
        found = {key: name for plan in self._read_plans() for key, name in plan.upstream_classes.items()}
        for name, column in self.stage.columns.items():
            # It may have been stored under its source's name before it was declared.
            former = column.source if column.source and column.source not in self.stage.columns else name
            if column.class_:
                found |= {f"{dataset}.{each}": column.class_ for each in (name, former, *column.was)}
        return found

    def _input_types(self) -> dict[str, dict[str, str]]:
        plans = self._read_plans() if self.stage.tests else []
        return {plan.dataset: {each.name: each.type for each in plan.columns if each.type} for plan in plans}

    def _review_mask_key(self) -> None:
        environment = self.scope.settings.environment
        if environment.production and not (environment.mask_key or os.environ.get("PATTERNOPS_MASK_KEY")):
            for name in (name for name, column in self.stage.columns.items() if uses_key(column.masking)):
                message = "a production profile generates no mask key; set `mask_key` or PATTERNOPS_MASK_KEY"
                self._report(("columns", name, "mask"), message)

    def _review_publication(self, publish: Publish, connection: Binding) -> None:
        for dataset in self.inputs:
            if source := self.scope.planned.get(dataset):
                decision = decide_publication(
                    {each.name: each.classes for each in source.columns}, connection
                )
                if decision.action is Action.DENY:
                    self._report(("publish", "to"), decision.reason)
        for name, other in self.scope.pipeline.stages.items():
            if self.scope.leaves_out(name):
                continue
            if (
                other.acquire
                and other.acquire.from_ == publish.to
                and _matches(publish.object, other.acquire.object)
            ):
                message = f"this would overwrite or join what `{name}` acquires; publish to another place"
                self._report(("publish", "object"), message)
            if name == self.name:
                continue
            rival = other.publish
            # Several stages may add to one table, but not if one of them removes the others' rows.
            if (
                rival
                and (rival.to, rival.object) == (publish.to, publish.object)
                and {rival.write.mode, publish.write.mode} - {"append", "merge"}
                and (rival.dataset == publish.dataset or "messages" not in connections.abilities(connection))
            ):
                self._report(("publish", "object"), f"`{name}` publishes to the same place; choose another")

    def _report(self, place: Place, message: str, *, at_key: bool = False) -> None:
        self.scope.document.report((*self.place, *place), message, at_key=at_key)


def _matches(path: str, pattern: str) -> bool:
    path, pattern = as_pattern(path), with_any_case_ending(as_pattern(pattern))
    return fnmatch(path, pattern) and ("**" in pattern or path.count("/") == pattern.count("/"))
