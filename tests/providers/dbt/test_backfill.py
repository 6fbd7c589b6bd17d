"""A backfill of a microbatch model through Dagster's partitions gives the table of `dbt build`."""

import shutil

import dagster as dg
import pytest

from patternops_dagster import load_definitions
from patternops_dagster.after import BACKFILL_TAG
from tests.support.dbt_warehouse import dbt, own_profile, warehouse, write_models

pytest.importorskip("dbt.adapters.postgres")
pytestmark = [pytest.mark.dbt, pytest.mark.postgres, pytest.mark.dagster]

EVENTS = """
    {{ config(materialized='incremental', incremental_strategy='microbatch', unique_key='at',
              event_time='at', batch_size='day', begin='2026-03-01') }}
    select * from {{ source('raw', 'raw_orders') }}
"""
SOURCE = "sources: [{name: raw, schema: public, tables: [{name: raw_orders, config: {event_time: at}}]}]"


def test_each_partition_builds_its_own_batches_in_any_order(project, postgres_server, tmp_path):
    with warehouse(postgres_server) as wh:
        wh.rows(
            "create table raw_orders as select at, 1 as edition "
            "from generate_series(timestamptz '2026-03-01Z', '2026-03-05 12:00Z', '12 hours') at"
        )
        write_models(project, wh.url, {"events": EVENTS})
        project.write("shop/models/raw.yml", SOURCE)
        project.pipeline("all: {models: shop}", header="schedule: {window: day, start: 2026-03-01}")
        folder = shutil.copytree(project.root / "shop", tmp_path / "theirs")
        (folder / "profiles.yml").write_text(own_profile(wh.url, "theirs"))
        job = load_definitions(project.root).resolve_job_def("p")

        with dg.instance_for_test() as instance:
            # A first build starts from `begin`.
            for first, end, partitions in ((1, 5, [4]), (2, 4, [3, 2])):
                bounds = f"--event-time-start=2026-03-0{first}", f"--event-time-end=2026-03-0{end}"
                assert dbt(folder, wh.url, "build", *bounds).returncode == 0
                for day in partitions:
                    job.execute_in_process(
                        instance=instance, partition_key=f"2026-03-0{day}", tags={BACKFILL_TAG: "b"}
                    )
                wh.rows("update raw_orders set edition = 2")

        ours, theirs = (wh.rows(f"select * from {each}.events order by at") for each in ("shop", "theirs"))
    assert ours == theirs
    assert [edition for _, edition in ours] == [1, 1, 2, 2, 2, 2, 1, 1]
