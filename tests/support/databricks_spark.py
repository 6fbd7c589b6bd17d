"""Runs a warehouse's statements on local Spark, under Spark's defaults and with no state between them.

Spark has no Delta jar here, so a version of a Delta table becomes a view of the files that deltalake lists.
"""

import json
import os
import re
import secrets
import threading

import pytest
from deltalake import DeltaTable

from tests.support.databricks import StatementError
from tests.support.spark import QUICK, s3_jars

ZONE = "Pacific/Chatham"
"""An administrator may choose any, so it is one that no test's pipeline has."""
_DELTA = re.compile(r"delta\.`([^`]+)` version as of ([0-9]+)")
_ALLOWED = re.compile(r"(explain )?select ")


class SparkWarehouse:
    def __init__(self, s3):
        sql = pytest.importorskip("pyspark.sql")
        self._storage = {
            "aws_endpoint_url": s3["endpoint"],
            "aws_access_key_id": s3["access_key"],
            "aws_secret_access_key": s3["secret_key"],
            "aws_region": "us-east-1",
            "aws_allow_http": "true",
        }
        hadoop = {
            "fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
            "fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "fs.s3a.endpoint": s3["endpoint"],
            "fs.s3a.endpoint.region": "us-east-1",
            "fs.s3a.path.style.access": "true",
            "fs.s3a.access.key": s3["access_key"],
            "fs.s3a.secret.key": s3["secret_key"],
        }
        settings = {
            **QUICK,
            **{f"spark.hadoop.{key}": value for key, value in hadoop.items()},
            "spark.master": "local[2]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": "2g",
            "spark.driver.extraClassPath": os.pathsep.join(map(str, s3_jars())),
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "OFF",
            "spark.sql.artifact.isolation.enabled": "false",
            "spark.sql.session.timeZone": ZONE,
            "spark.sql.timeType.enabled": "false",
        }
        self.spark = sql.SparkSession.builder.config(map=settings).getOrCreate()
        self._views = {}
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):  # The history has their errors.
            pytest.importorskip("pyspark.logger").PySparkLogger.getLogger(name).disabled = True

    def __call__(self, statement):
        from pyspark.errors import PySparkException

        if not _ALLOWED.match(statement.sql):
            raise StatementError("[NOT_A_STATEMENT_OF_ITS_OWN] It would leave state behind.")
        context = self.spark.sparkContext
        context.setJobGroup(statement.id, "", interruptOnCancel=True)
        threading.Thread(target=self._cancel_when_asked, args=(statement,), daemon=True).start()
        try:
            frame = self.spark.sql(_DELTA.sub(self._view, statement.sql))
            return frame.toArrow()
        except PySparkException as error:
            raise StatementError(str(error), sql_state=error.getSqlState()) from None
        except Exception as error:
            raise StatementError(str(getattr(error, "java_exception", error))) from None

    def _cancel_when_asked(self, statement):
        while not statement.ended.wait(0.2):
            if statement.cancelled.is_set():
                self.spark.sparkContext.cancelJobGroup(statement.id)

    def _view(self, found):
        from pyspark.sql.types import StructType

        if found[0] not in self._views:
            table = DeltaTable(found[1], version=int(found[2]), storage_options=self._storage)
            schema = StructType.fromJson(json.loads(table.schema().to_json()))
            files = self.spark.read.schema(schema).parquet(*table.file_uris())
            files.createOrReplaceTempView(name := f"delta_{secrets.token_hex(8)}")
            self._views[found[0]] = name
        return self._views[found[0]]
