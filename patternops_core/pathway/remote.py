"""Has a `queries_only` engine compute a transform's SQL, and brings the result to the worker's gate."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend, RemoteQueries, Snapshot
from patternops_core.contracts.relation import Relation
from patternops_core.definition.pipeline import Stage
from patternops_core.sql.binding import bind_query, run_values
from patternops_core.sql.build import cast, column, select
from patternops_core.sql.lineage import Output
from patternops_core.sql.naming import match_columns


def why_on_worker(
    stage: Stage, inputs: Iterable[Snapshot], found: Sequence[str], lineage: Sequence[Output]
) -> str | None:
    """Say why the SQL must run on the worker, if it must.

    A remote engine leaves its result in files before any mask is applied, and a kill keeps them. So it may
    give a value that is to be masked only if the store holds that very value already.
    """
    for each in inputs:
        if each.state.in_place:
            return f"the SQL runs on the worker, since the rows of {each.dataset} are not in the store"
    for name, index in match_columns(stage, found, "the SQL").items():
        if name in stage.columns and stage.columns[name].masking and not lineage[index].copied:
            return f"the SQL runs on the worker, since it computes `{name}`, which is to be masked"
    return None


def remote_query(
    attempt: Attempt, remote: RemoteQueries, tree: exp.Expr, since: Mapping[str, int]
) -> exp.Query:
    """Bind the SQL to the attempt's inputs. Of those in `since`, it reads what changed after that version."""
    remote.bind(run_values(attempt.run, attempt.typed_parameters))
    relations = {}
    for name in attempt.stage.inputs:
        source = attempt.inputs[name]
        rows = remote.read(source.snapshot, since.get(name, 0))
        relations[name] = replace(rows, untyped=source.relation.untyped)
    return bind_query(tree, relations)


def fetched(backend: Backend, remote: RemoteQueries, relation: Relation) -> Relation:
    """Make a remote relation's rows one of the back end's. JSON travels as text, so each column is cast."""
    loaded = backend.load(remote.compute(relation))
    values = (cast(column(name), type_) for name, type_ in relation.columns.items())
    return backend.view(select(values, loaded), list(relation.columns))
