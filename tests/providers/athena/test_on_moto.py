"""The engine's own clients, on moto's Athena and Glue. moto runs no SQL: for that, see `make test-trino`."""

import json
from pathlib import Path

import pytest
from botocore.exceptions import ReadTimeoutError

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.registry import providers
from tests.support.athena import KEYS, client
from tests.support.moto import moto_endpoint


@pytest.fixture(scope="module")
def endpoint():
    with moto_endpoint() as address:
        client("athena", address).create_work_group(Name="etl", Configuration={})
        client("glue", address).create_database(DatabaseInput={"Name": "work"})
        yield address


def engine(endpoint, **options):
    given = {"database": "work", "workgroup": "etl", "endpoint": endpoint, "glue_endpoint": endpoint}
    return providers.create("engine", "athena", given | KEYS | options, Site(Path(), Path()))


def test_the_doctor_checks_the_workgroup_and_the_database(endpoint):
    assert engine(endpoint).check() == "Athena engine version 3, in the workgroup etl and the database work"
    with pytest.raises(TerminalError, match="there is no such database"):
        engine(endpoint, database="other").check()


def test_a_request_whose_answer_is_lost_is_sent_again_under_the_same_token(endpoint, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    athena, _ = engine(endpoint).connect()
    tokens = []

    def losing_the_first(request, **_):
        tokens.append(json.loads(request.body)["ClientRequestToken"])
        if len(tokens) == 1:
            raise ReadTimeoutError(endpoint_url=endpoint)

    athena._client.meta.events.register("before-send.athena.StartQueryExecution", losing_the_first)
    queries = [athena.run("select 1", "s3://lake/results") for _ in range(2)]

    assert tokens[0] == tokens[1] != tokens[2]
    started = client("athena", endpoint).get_query_execution(QueryExecutionId=queries[0])["QueryExecution"]
    assert (started["Query"], started["WorkGroup"]) == ("select 1", "etl")
    assert started["ResultConfiguration"]["OutputLocation"].startswith("s3://lake/results/")
