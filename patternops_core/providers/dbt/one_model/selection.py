"""Which nodes of a dbt manifest one stage runs, and which input stands for which source."""

from collections.abc import Iterable
from typing import Any

from patternops_core.definition.problems import advice, listed
from patternops_core.providers.dbt.invocation import label
from patternops_core.providers.dbt.messages import BuildError
from patternops_core.providers.dbt.one_model.messages import Job

_OWN_LOCATION = ("external_location", "plugin")


class Selection:
    def __init__(self, manifest: Any, job: Job) -> None:
        self._job = job
        self._all = {**manifest.nodes, **manifest.sources, **manifest.functions}
        self.warnings: list[str] = []
        self.model = self._find_model(manifest.metadata.project_name)
        feeding = self._with_ancestors([self.model.unique_id])
        self._fed = self._match_inputs(list(manifest.sources.values()), feeding)
        if obstacle := self._obstacle(feeding):
            raise BuildError(obstacle)
        needed = feeding | self._tests_of(feeding)
        self.nodes = [self._all[each] for each in sorted(needed - manifest.sources.keys())]
        self.sources = {dataset: self._all[each] for each, dataset in self._fed.items() if each in needed}
        """By the dataset that stands for each."""
        for dataset in sorted(job.inputs.keys() - self.sources.keys()):
            self.warnings.append(f"the model `{job.model}` does not read the input {dataset}")
        for source in self.sources.values():
            _forget_location(source)
        self.lineage = {
            each: (self._fed[each],) if each in self._fed else tuple(sorted(self._parents(each)))
            for each in sorted(feeding)
        }

    def _find_model(self, project: str) -> Any:
        name, _, version = self._job.model.partition(".v")
        models = [node for node in self._all.values() if node.resource_type == "model"]
        found = [
            node
            for node in models
            if node.name == name and str(node.version) == (version or str(node.latest_version))
        ]
        found = [node for node in found if node.package_name == project] or found
        if not found:
            fix = advice(self._job.model, sorted({node.search_name for node in models}))
            raise BuildError(f"the dbt project has no enabled model `{self._job.model}`; {fix}")
        if len(found) > 1:
            raise BuildError(
                f"`{name}` may be any of {listed(map(label, found))}; add a model that reads one"
            )
        return found[0]

    def _parents(self, node_id: str) -> set[str]:
        return set(self._all[node_id].depends_on_nodes)

    def _with_ancestors(self, start: Iterable[str]) -> set[str]:
        found, pending = set(), list(start)
        while pending:
            if (node_id := pending.pop()) not in found:
                found.add(node_id)
                pending += self._parents(node_id)
        return found

    def _match_inputs(self, sources: list[Any], feeding: set[str]) -> dict[str, str]:
        fed: dict[str, str] = {}
        for dataset in self._job.inputs:
            stage = dataset.partition(".")[2]
            stated = self._job.sources.get(dataset) or self._job.sources.get(stage)
            found = [
                each
                for each in sources
                if (each.search_name == stated if stated else each.name.lower() == stage)
            ]
            found = [each for each in found if each.unique_id in feeding] or found
            if len(found) != 1:
                raise BuildError(
                    f"the input {dataset} matches {len(found) or 'none'} of dbt's source tables "
                    f"({listed(each.search_name for each in found or sources)}); "
                    f"say which it stands for under the project's `sources` in the profile"
                )
            if (other := fed.setdefault(found[0].unique_id, dataset)) != dataset:
                raise BuildError(f"both {other} and {dataset} stand for `{found[0].search_name}`; keep one")
        return fed

    def _obstacle(self, node_ids: set[str]) -> str | None:
        """Say why these nodes cannot be built correctly in an empty database, if they cannot."""
        for node in (self._all[each] for each in sorted(node_ids)):
            if node.resource_type == "source":
                if node.unique_id not in self._fed:
                    return f"no input stands for the source `{node.search_name}`; add one to `inputs`"
            elif node.resource_type == "snapshot":
                return (
                    f"the snapshot `{node.name}` would lose its history, since dbt starts from an empty "
                    "database; keep it in a stage with `write: {mode: history}`, and read that as a source"
                )
            elif node.config.materialized == "external":
                return f"the model `{node.name}` writes a file that no gate has checked; make it a table"
            elif node.config.materialized == "incremental":
                if node.config.incremental_strategy == "microbatch":
                    return (
                        f"the microbatch model `{node.name}` follows the clock, not the run; make it a table"
                    )
                if not self._job.rebuild_incremental:
                    return (
                        f"the incremental model `{node.name}` would lack the rows of earlier runs, since dbt "
                        "starts from an empty database; if the inputs hold all that it needs, "
                        "give the project `incremental: rebuild` in the profile"
                    )
        return None

    def _tests_of(self, feeding: set[str]) -> set[str]:
        """Choose these nodes' tests and all that they read, such as the other side of a relationship."""
        chosen: set[str] = set()
        for test in (node for node in self._all.values() if node.resource_type == "test"):
            owner = getattr(test, "attached_node", None)
            if feeding.isdisjoint([owner] if owner else self._parents(test.unique_id)):
                continue
            needed = self._with_ancestors([test.unique_id])
            if obstacle := self._obstacle(needed - feeding):
                self.warnings.append(f"the dbt test `{test.name}` was not run: {obstacle}")
            else:
                chosen |= needed
        return chosen


def _forget_location(source: Any) -> None:
    """Remove a source's own file or plugin, which dbt-duckdb would read in place of the input."""
    for settings in (source.meta, source.source_meta, source.config.meta, source.config.extra):
        for key in _OWN_LOCATION:
            settings.pop(key, None)
