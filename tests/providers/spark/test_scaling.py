"""A local Spark, whose JVM must be started anew to get a larger heap."""

import pytest

from tests.support.spark import MARKS

pytestmark = MARKS


def test_each_stage_of_one_process_gets_its_own_heap_and_cores(project):
    pytest.importorskip("pyspark")
    project.write(
        "probe.py",
        """
        def size(context, spark):
            heap = spark.sparkContext._jvm.Runtime.getRuntime().maxMemory() // 10**6
            return spark.sql(f"select {heap} as heap, {spark.sparkContext.defaultParallelism} as cores")
        """,
    )
