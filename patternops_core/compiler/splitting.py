"""Reviews a `publish` that splits its dataset into several files."""

from collections.abc import Iterator

from patternops_core.compiler.scope import Scope
from patternops_core.contracts.plan import StagePlan
from patternops_core.definition.pipeline import Publish
from patternops_core.definition.placeholders import names_in
from patternops_core.policy.governance import split_problems
from patternops_core.sql.analysis import WINDOW_PARAMETERS


def review_split(scope: Scope, name: str, inputs: list[str]) -> None:
    publish = scope.pipeline.stages[name].publish
    if publish and publish.split_by:
        source = next((scope.planned[dataset] for dataset in inputs if dataset in scope.planned), None)
        for message in _problems(scope, publish, source):
            scope.document.report(("stages", name, "publish", "split_by"), message)


def _problems(scope: Scope, publish: Publish, source: StagePlan | None) -> Iterator[str]:
    named = names_in(publish.object)
    for column in publish.split_by:
        if column not in named:
            example = f"out/{column}={{{column}}}/part.parquet"
            yield f"`object` must say where `{column}` goes in each file's name, like `{example}`"
        elif column in scope.pipeline.parameters or column in WINDOW_PARAMETERS:
            yield f"`{column}` is also a parameter; rename it, or remove it here to name one file by it"
    if source is None:
        return
    types = {each.name: each.type for each in source.columns}
    protected = [each.name for each in source.columns if each.classes or each.mask]
    yield from split_problems(publish, types, protected, complete=source.columns_complete)
    if source.holds_one_window and set(named).isdisjoint(WINDOW_PARAMETERS):
        yield (
            f"`{publish.dataset}` holds one window, so each run would remove the files of the others; put "
            "`{window_start:%Y-%m-%d}` in `object`, or let it gather its windows with a `window` write"
        )
