"""The datasets that the queries read: awkward values, and a small warehouse of the decision-support kind."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from random import Random
from typing import Any

_THINGS = """id,n,m,amount,ratio,name,tag,day,at_,wall,flag,doc
1,7,2,10.05,2.5,apple,a,2024-01-01,2024-03-31T00:30:00Z,2024-03-31 02:30:00,true,"{""a"": 1, ""b"": {""c"": ""x""}}"
2,-7,2,-10.05,-2.5,Apple,a,2023-12-31,2024-03-31T01:30:00Z,2024-10-27 02:30:00,false,"{""a"": null, ""l"": [1, 2, 3]}"
3,0,-3,0.01,0.1,Äpfel,b,2024-02-29,2024-10-27T00:30:00Z,2024-02-29 23:59:59.999999,,[]
4,,5,2.50,3.5,  two  words ,b,2021-01-03,2024-10-27T01:30:00Z,2021-01-03 00:00:00,true,
5,15,4,,1e-7,a.b_c%,,2020-12-31,2023-12-31T23:30:00.5Z,,false,"{""a"": ""7""}"
6,9007199254740993,7,99999.99,,straße 日本 😀,c,,,1999-12-31 12:00:00,true,{}
7,7,2,2.50,2.5,,c,2024-01-31,2024-03-30T23:00:00Z,2024-01-31 08:05:09,,"{""a"": 2.50}"
"""
_TYPES = {
    "things": "id integer, n integer, m integer, amount decimal(10,2), ratio float, name text, tag text, day date, "
    "at_ timestamp, wall datetime, flag boolean, doc json",
    "customers": "id integer, name text, region text, segment text, balance decimal(10,2)",
    "orders": "id integer, customer_id integer, placed date, priority text",
    "lines": "order_id integer, part integer, quantity integer, price decimal(10,2), discount decimal(3,2), "
    "shipped date, promised date, returned boolean",
}

STAGES = {
    name: {
        "acquire": {"object": f"{name}.csv"},
        "columns": dict(each.split(" ") for each in types.split(", ")),
    }
    for name, types in _TYPES.items()
}


def files() -> dict[str, str]:
    pick, start = Random(5), date(2023, 1, 1)

    def money(most: int) -> str:
        return f"{pick.randrange(most * 100) / 100:.2f}"

    regions, segments = ("north", "South", "east", ""), ("retail", "trade", "public")
    customers = [
        (n, f"Customer {n}", pick.choice(regions), pick.choice(segments), money(900)) for n in range(1, 31)
    ]
    placed = {n: start + timedelta(pick.randrange(500)) for n in range(1, 151)}
    orders = [
        (n, pick.randrange(1, 25), day, pick.choice(("1-high", "2-mid", "3-low")))
        for n, day in placed.items()
    ]
    lines = [
        (
            *(n, pick.randrange(1, 12), pick.randrange(1, 50), money(500), f"0.0{pick.randrange(10)}"),
            *(day + timedelta(pick.randrange(1, 40)), day + timedelta(20), pick.random() < 0.2),
        )
        for n, day in placed.items()
        for _ in range(pick.randrange(5))
    ]
    generated: dict[str, Iterable[Sequence[Any]]] = {"customers": customers, "orders": orders, "lines": lines}
    return {"things.csv": _THINGS, **{f"{name}.csv": _csv(name, rows) for name, rows in generated.items()}}


def _csv(name: str, rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([list(STAGES[name]["columns"]), *rows])
    return text.getvalue()
