"""A local run of a generated dbt project of 200 models on PostgreSQL, beside `dbt build`.

Both have parsed the project before, replace their tables, and build four models at once. The server's CPU
seconds count towards each contender's.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.harness import Bench, Cost, Ratio, agree, process
from benchmarks.postgres import Server, own_server

_LAYERS, _ROWS, _THREADS = 10, 10_000, 4
_SOURCE = f"""
create table numbers as select n as id, n % 100 as kind, n * 7 % 1000 as amount
from generate_series(1, {_ROWS}) n
"""


def model_name(layer: int, place: int) -> str:
    return f"m{layer}_{place:02}"


def write_project(folder: Path, server: Server, models: int) -> int:
    """Write the project, its profile and a pipeline, and give the number of models in each layer.

    Layers of tables and of views take turns. Each model joins two of the layer before, and has one test.
    """
    width, dbt, described = max(2, models // _LAYERS), folder / "dbt", []
    (dbt / "models").mkdir(parents=True)
    for layer in range(_LAYERS):
        for place in range(width):
            left, right = (
                f"ref('{model_name(layer - 1, each % width)}')" if layer else "source('raw', 'numbers')"
                for each in (place, place + 1)
            )
            (dbt / f"models/{model_name(layer, place)}.sql").write_text(
                f"{{{{ config(materialized='{'table' if layer % 2 else 'view'}') }}}}\n"
                f"select a.id, a.kind, (a.amount + b.amount + {place}) % 1000 as amount\n"
                f"from {{{{ {left} }}}} a join {{{{ {right} }}}} b on a.id = b.id\n"
            )
            columns = [{"name": "id", "data_tests": ["not_null"]}]
            described.append({"name": model_name(layer, place), "columns": columns})
    url = urlsplit(server.url)
    target = {"type": "postgres", "host": url.hostname, "port": url.port, "user": url.username}
    target |= {"password": url.password, "dbname": url.path[1:], "schema": "theirs", "threads": _THREADS}
    project = {"type": "dbt", "path": "dbt", "connection": "wh", "schema": "ours", "threads": _THREADS}
    profile = {"connections": {"wh": {"type": "postgres", "url": server.url}}, "projects": {"dbt": project}}
    sources = [{"name": "raw", "schema": "public", "tables": [{"name": "numbers"}]}]
    files = {
        "dbt/dbt_project.yml": {
            "name": "many",
            "profile": "many",
            "flags": {"send_anonymous_usage_stats": False},
        },
        "dbt/profiles.yml": {"many": {"target": "only", "outputs": {"only": target}}},
        "dbt/models/schema.yml": {"sources": sources, "models": described},
        "patternops.yaml": {"profiles": {"dev": profile}},
        "many.yaml": {"pipeline": "many", "stages": {"all": {"models": {"project": "dbt"}}}},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    server.execute(_SOURCE)
    return width


def with_server(server: Server, command: Callable[[], Cost]) -> Cost:
    before = server.cpu()
    cost = command()
    return replace(cost, cpu=cost.cpu + server.cpu() - before)


def measure(bench: Bench) -> Iterator[Ratio]:
    folder = bench.folder
    with own_server() as server:
        width = write_project(folder, server, bench.sized(200))
        env = {"PATTERNOPS_CACHE": str(folder / "cache")}
        commands = {
            "PatternOps": partial(process, "patternops", "run", "many.yaml", "--json", cwd=folder, env=env),
            "`dbt build`": partial(process, "dbt", "build", "--quiet", cwd=folder / "dbt"),
        }
        contenders = {name: partial(with_server, server, each) for name, each in commands.items()}
        first = bench.race(contenders, rounds=1)
        seconds = bench.race(contenders)
        last = " union all ".join(f"select * from SCHEMA.{model_name(_LAYERS - 1, n)}" for n in range(width))
        digest = f"select count(*), sum(hashtextextended(t::text, 0)) from ({last}) t"
        agree(
            "the last layer",
            {each: server.execute(digest.replace("SCHEMA", each)) for each in ("ours", "theirs")},
        )
    work = f"{width * _LAYERS} dbt models, each with a test"
    yield Ratio(work, *seconds.items(), at_most=1.3)
    yield Ratio(f"{work}, first run", *first.items())
