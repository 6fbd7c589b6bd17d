"""Turns parsed SQL into the query that runs: stages become relations, and the clock stands still."""

from collections.abc import Container, Mapping

from sqlglot import exp

from patternops_core.contracts.attempt import Run
from patternops_core.contracts.backend import TypedValues
from patternops_core.contracts.relation import HIDDEN_COLUMNS, Relation
from patternops_core.sql.analysis import dataset_of, function_name, sources_of
from patternops_core.sql.build import column, fill, named, select
from patternops_core.sql.dialect import as_written

NOW = "_now"

_CLOCKS = {
    **dict.fromkeys(("now", "current_timestamp", "get_current_timestamp", "transaction_timestamp"), "$_now"),
    **dict.fromkeys(("current_date", "today"), "cast($_now as date)"),
    **dict.fromkeys(("localtimestamp", "current_localtimestamp"), "cast($_now as timestamp)"),
    **dict.fromkeys(
        ("current_time", "get_current_time", "localtime", "current_localtime"),
        "cast(cast($_now as timestamp) as time)",
    ),
}


def run_values(run: Run, parameters: TypedValues) -> TypedValues:
    """Give the values of all placeholders that a pipeline's SQL may have."""
    times = {"window_start": run.window.start, "window_end": run.window.end, NOW: run.now}
    return {**parameters, **{name: (time, "timestamp") for name, time in times.items()}}


def bind_query(tree: exp.Expr, relations: Mapping[str, Relation], show_all: Container[str] = ()) -> exp.Query:
    """`_run_id` and `_source` can be named, but `*` leaves them out, except of the datasets in `show_all`."""
    query = tree.copy()
    assert isinstance(query, exp.Query)
    _name_outputs(query)
    mentioned = {name.name.lower() for name in query.find_all(exp.Identifier)}.intersection(HIDDEN_COLUMNS)
    hidden = {dataset: () if dataset in show_all else HIDDEN_COLUMNS for dataset in relations}
    shown = {
        dataset: [name for name in relation.columns if name not in hidden[dataset] or name in mentioned]
        for dataset, relation in relations.items()
    }
    for each in query.find_all(exp.Select) if mentioned else ():
        _keep_out_of_stars(each, {key: [name for name in shown[key] if name in hidden[key]] for key in shown})
    for reference in query.find_all(exp.Column):
        if f"{reference.db}.{reference.table}".lower() in relations:
            reference.set("db", None)
    for source in list(query.find_all(exp.Table)):
        if dataset := dataset_of(source):
            # A dataset with no columns of its own still has rows to count.
            relation = relations[dataset]
            items = (
                named(exp.null(), name) if name in relation.untyped else name
                for name in shown[dataset] or relation.columns
            )
            rows = select(items, relation)
            alias = source.args.get("alias") or exp.TableAlias(this=source.this)
            rest = {key: source.args.get(key) for key in ("joins", "pivots", "sample")}
            source.replace(exp.Subquery(this=rows, alias=alias, **rest))
    fix_clock(query)
    return query


def fix_clock(tree: exp.Expr) -> exp.Expr:
    """Make every way of asking for the time give the run's. Changes the tree in place."""

    def fixed(node: exp.Expr) -> exp.Expr:
        name = function_name(node)
        if name == "age" and len(node.expressions) == 1:
            return fill("age(cast($_now as date), $since)", since=fix_clock(node.expressions[0]))
        if name == "ago" and len(node.expressions) == 1:
            return fill("($_now - cast($span as interval))", span=node.expressions[0])
        return fill(_CLOCKS[name]) if name in _CLOCKS else node

    changed: exp.Expr = tree.transform(fixed, copy=False)
    return changed


def output_name(item: exp.Expr) -> str | None:
    """The name of a selected item, the same on every engine. None if it stands for several columns."""
    if item.is_star or item.find(exp.Columns):
        return None
    return item.alias_or_name if isinstance(item, exp.Alias | exp.Column) else as_written(item).lower()


def _name_outputs(query: exp.Query) -> None:
    for item in list(query.selects):
        if not isinstance(item, exp.Alias | exp.Column) and (name := output_name(item)):
            item.replace(named(item.copy(), name))


def _keep_out_of_stars(query: exp.Select, hidden: Mapping[str, list[str]]) -> None:
    for item in query.expressions:
        star = item.this if isinstance(item, exp.Column) else item
        if not isinstance(star, exp.Star):
            continue
        excluded = {each.name.lower() for each in star.args.get("except_") or []}
        for source in sources_of(query):
            alias, dataset = source.alias_or_name, dataset_of(source)
            if dataset and (item is star or item.table.lower() == alias.lower()):
                for name in hidden[dataset]:
                    if name not in excluded:
                        star.append(
                            "except_", exp.column(name, alias, quoted=True) if item is star else column(name)
                        )
