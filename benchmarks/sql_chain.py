"""Twenty SQL stages over one small dataset, beside `dbt run` of the same models on DuckDB."""

import json
import os
from collections.abc import Iterator

import duckdb
from deltalake import DeltaTable

from benchmarks import orders
from benchmarks.harness import Bench, Ratio, agree, process

_DBT_PROJECT = """
name: models
profile: models
flags: {send_anonymous_usage_stats: false}
models: {+materialized: table}
"""
_DBT_PROFILE = "models: {target: only, outputs: {only: {type: duckdb, path: dbt.duckdb}}}"
_AT_ONCE = str(min(4, os.cpu_count() or 1))
_DBT_RUN = ("dbt", "run", "--quiet", "--no-write-json", "--log-level-file", "none", "--threads", _AT_ONCE)


def _models() -> dict[str, str]:
    """Three steps that all share, four branches of four, and one that joins them. `{name}` is a model."""
    models = {
        "kept": "select * from {orders} where status <> 'returned'",
        "priced": "select *, amount - discount as net from {kept}",
        "dated": "select *, cast(ordered_at at time zone 'UTC' as date) as day from {priced}",
    }
    countries = [each.lower() for each in orders.COUNTRIES[:4]]
    for each in countries:
        models |= {
            f"{each}_orders": f"select * from {{dated}} where country = '{each.upper()}'",
            f"{each}_daily": f"select day, status, sum(net) as net from {{{each}_orders}} group by 1, 2",
            f"{each}_running": f"select *, sum(net) over (partition by status order by day) as so_far "
            f"from {{{each}_daily}}",
            f"{each}_best": f"select '{each}' as country, status, max(so_far) as net from {{{each}_running}} "
            "group by status",
        }
    return models | {"report": " union all ".join(f"select * from {{{each}_best}}" for each in countries)}


def measure(bench: Bench) -> Iterator[Ratio]:
    folder, models, home = bench.folder, _models(), bench.folder / "home"
    source = orders.write_orders(folder / "orders.csv", f"range({bench.sized(100_000)})")
    orders.patternops("run", orders.write_pipeline(folder, source.name), home=home)
    names = {name: name for name in models} | {"orders": "shop.orders"}
    stages = {name: {"transform": sql.format(**names)} for name, sql in models.items()}
    (folder / "models.json").write_text(json.dumps({"pipeline": "models", "stages": stages}, indent=1))

    dbt = folder / "dbt"
    (dbt / "models").mkdir(parents=True)
    (dbt / "dbt_project.yml").write_text(_DBT_PROJECT)
    (dbt / "profiles.yml").write_text(_DBT_PROFILE)
    references = {name: f"{{{{ ref('{name}') }}}}" for name in models} | {"orders": "orders"}
    for name, sql in models.items():
        (dbt / f"models/{name}.sql").write_text(sql.format(**references))
    with duckdb.connect(dbt / "dbt.duckdb") as database:
        stored = DeltaTable(home / orders.TABLE).file_uris()
        database.execute(f"create table orders as select {orders.COLUMNS} from read_parquet(?)", [stored])

    contenders = {
        "dbt": lambda: process(*_DBT_RUN, cwd=dbt),
        "PatternOps": lambda: orders.patternops(
            "run", folder / "models.json", "--force", "--jobs", _AT_ONCE, home=home
        ),
    }
    bench.race(contenders, rounds=1)  # So that dbt has parsed its project, and both replace their tables.
    seconds = bench.race(contenders)
    columns = "country, status, net::decimal(38,2)"
    with duckdb.connect(dbt / "dbt.duckdb") as database:
        theirs = database.execute(f"select count(*), sum(hash({columns})) from report").fetchone()
    ours = orders.digest(DeltaTable(home / "store/models/report").file_uris(), columns)
    agree("the report", {"dbt": theirs, "PatternOps": ours})
    yield Ratio(f"{len(models)} SQL stages", *seconds.items(), at_least=2)
