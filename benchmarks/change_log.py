"""`incremental: log`: a first load beside dlt, and a backlog of changes beside `pg_recvlogical` alone."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import orders
from benchmarks.harness import Bench, Cost, Ratio, agree, process
from benchmarks.postgres import ORDERS, own_server
from scripts.services.installing import program

_STAGES = {
    "orders": {
        "acquire": {"from": "shop", "object": "orders", "incremental": "log"},
        "columns": {"email": {"type": "text", "class": "none"}},
        "write": "merge",
    },
    "copied": {"publish": {"dataset": "orders", "to": "shop", "object": "copied.orders", "write": "merge"}},
}
# Transactions of 100 changes: 50 inserts, 40 updates and 10 deletes.
_CHANGES = """
do $$ begin for n in 1..COUNT by 100 loop
  insert into orders select id + ROWS, ordered_at, email, country, status, quantity, amount, discount
    from orders where id between n and n + 49;
  update orders set quantity = quantity + 1 where id between n + 50 and n + 89;
  delete from orders where id between n + 90 and n + 99;
  commit;
end loop; end $$
"""


def measure(bench: Bench) -> Iterator[Ratio]:
    rows, folder, home = bench.sized(10_000) * 100, bench.folder, bench.folder / "home"
    (pipeline := folder / "shop.json").write_text(json.dumps({"pipeline": "shop", "stages": _STAGES}))
    digest = f"select count(*), sum(hashtextextended(row({orders.COLUMNS})::text, 0)) from "
    with own_server() as secured:
        # The peer receives a message at a time, which TLS would slow more than it does PatternOps.
        server = replace(secured, url=f"{secured.url}?sslmode=disable")
        profile = {"connections": {"shop": {"type": "postgres", "url": server.url}}}
        (folder / "patternops.yaml").write_text(json.dumps({"profiles": {"dev": profile}}))
        server.execute(ORDERS.replace("ROWS", str(rows)) + "; alter table orders add primary key (id)")
        server.execute("vacuum (freeze, analyze) orders")

        def compare(name: str) -> None:
            copies = {"the source": "orders", name: "copied.orders"}
            agree("the rows", {name: server.execute(digest + table) for name, table in copies.items()})

        def first_load(name: str, *command: object) -> Cost:
            shutil.rmtree(home, ignore_errors=True)
            server.execute("drop schema if exists copied cascade; create schema copied")
            cost = server.counted(
                lambda: process(*command) if command else orders.patternops("run", pipeline, home=home)
            )
            compare(name)
            return cost

        peer = ("python", "-m", "benchmarks.peers.dlt_postgres", server.url, home)
        # PatternOps comes last, since the changes go on from its load.
        dlt, ours = bench.race(
            {"dlt": lambda: first_load("dlt", *peer), "PatternOps": lambda: first_load("PatternOps")}
        ).items()
        yield Ratio(f"The first load of {rows:,} rows into a second table", dlt, ours, at_least=1)

        (slot,) = server.execute("select slot_name from pg_replication_slots")
        server.execute("checkpoint")
        orders.patternops("run", pipeline, home=home)
        server.execute(f"select pg_copy_logical_replication_slot('{slot}', 'peer')")
        server.execute(_CHANGES.replace("COUNT", str(rows)).replace("ROWS", str(rows)))
        server.execute("vacuum orders")
        (end,) = server.execute("select cast(pg_current_wal_flush_lsn() as text)")
        receiver = program("postgres", "postgresql").with_name("pg_recvlogical")
        options = ("-o", "proto_version=1", "-o", f"publication_names={slot}", "-F", "0", "-E", end)
        bare = server.counted(
            lambda: process(
                receiver, "-d", server.url, "-S", "peer", "--start", *options, "-f", folder / "log"
            )
        )
        taken = server.counted(lambda: orders.patternops("run", pipeline, "--stage", "orders", home=home))
        received = (folder / "log").read_bytes().count(b"\nB\0")
        agree("the transactions", {"made": rows // 100, "received": received + 1})
        orders.patternops("run", pipeline, "--stage", "copied", home=home)
        compare("PatternOps")
    yield Ratio(
        f"{rows:,} changes, which the peer only writes to a file",
        ("PatternOps", rows / bench.seconds(taken) / 1000),
        ("pg_recvlogical", rows / bench.seconds(bare) / 1000),
        at_least=0.2,
        unit="thousand a second",
    )
