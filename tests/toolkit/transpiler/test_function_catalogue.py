"""A template or a rule that the catalogue does not know would never be used, and its function be refused."""

import pytest

from patternops_core.toolkit.transpiler.catalogue import ARITIES, OVERLOADS
from patternops_core.toolkit.transpiler.dialects.athena.compiler import AthenaCompiler
from patternops_core.toolkit.transpiler.dialects.flink.compiler import FlinkCompiler
from patternops_core.toolkit.transpiler.dialects.postgres.compiler import PostgresCompiler
from patternops_core.toolkit.transpiler.dialects.snowflake.compiler import SnowflakeCompiler
from patternops_core.toolkit.transpiler.dialects.spark.compiler import SparkCompiler

DIALECTS = (AthenaCompiler, FlinkCompiler, PostgresCompiler, SnowflakeCompiler, SparkCompiler)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_template_has_a_signature(dialect):
    signatures = {each.key for overloads in OVERLOADS.values() for each in overloads}

    assert set(dialect.templates) - signatures == set()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_rule_has_a_number_of_arguments(dialect):
    rules = dialect(find_table=None, parameters={}).rules()

    assert set(rules) - {*ARITIES, *OVERLOADS} == set()
