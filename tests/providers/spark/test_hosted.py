"""EMR, Glue and a Databricks cluster. The vendors' parts are stand-ins; Spark, TLS and S3 are real."""

import itertools
from pathlib import Path

import pytest

from patternops_core.contracts.errors import TerminalError, ThrottledError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.registry import providers
from tests.support import hosted_spark
from tests.support.hosted_spark import KEYS, ROLE, TOKEN, databricks_cluster, refused
from tests.support.project import hashed
from tests.support.s3 import write_profile
from tests.support.spark import MARKS, remote_engine, s3_jars

pytestmark = MARKS
on_amazon = pytest.mark.parametrize("type_", ["emr", "glue"])


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    with hosted_spark.serving_gateway(tmp_path, remote_engine()["remote"]) as serving:
        monkeypatch.setattr("patternops_core.providers.spark.hosted.engine._FIRST_PAUSE", 0)
        monkeypatch.setattr("patternops_core.providers.spark.starting._CONNECT_RETRIES", 0)
        monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
        yield serving


@pytest.fixture
def amazon(gateway):
    with hosted_spark.serving_amazon(gateway) as serving:
        yield serving


def check(engine):
    options = {key: value for key, value in engine.items() if key != "type"}
    return providers.create("engine", engine["type"], options, Site(Path(), Path())).check()


@pytest.mark.s3
@pytest.mark.parametrize("type_", ["emr", "glue", "databricks_cluster"])
def test_a_stage_runs_there_and_ends_what_it_started(project, bucket, amazon, gateway, type_):
    s3_jars()
    hosted_spark.let_spark_use(bucket)
    engine = databricks_cluster(gateway) if type_ == "databricks_cluster" else amazon.engine(type_)
    write_profile(project, engine=engine, store=bucket.place("delta", "store"))
    project.pipeline(
        "s: {acquire: {object: in.csv}, columns: {id: integer, email: {type: text, mask: hash}}}"
    )
    project.write("in.csv", "id,email\n1,ann@x.org\nx,bob@x.org\n")

    result = project.complete()["s"]

    assert (result.rows_written, result.rows_quarantined, amazon.running) == (1, 1, [])
    assert len(amazon.sessions) == (type_ != "databricks_cluster")
    assert gateway.seen
    bucket.as_store(project)
    assert project.rows("select id, email from p.s") == [(1, hashed("ann@x.org"))]


def test_a_session_is_started_with_the_profiles_settings_and_ours(amazon, gateway):
    given = {"config": {"spark.executor.memory": "8g"}, "idle_timeout": "90s"}

    assert check(amazon.engine("emr", **given)).endswith("on the EMR application 00abc")
    assert gateway.seen[-1]["x-aws-proxy-port"] == "15002"
    assert check(amazon.engine("glue", workers=5, **given)).endswith("on Glue 6.0")

    emr, glue = (each["asked"] for each in amazon.sessions.values())
    assert (
        (emr["executionRoleArn"], emr["idleTimeoutMinutes"])
        == (glue["Role"], glue["IdleTimeout"])
        == (ROLE, 2)
    )
    assert (glue["SessionType"], glue["NumberOfWorkers"]) == ("SPARK_CONNECT", 5)
    assert (
        emr["configurationOverrides"]["runtimeConfiguration"][0]["properties"]
        == dict(each.split("=") for each in glue["DefaultArguments"]["--conf"].split(" --conf "))
        == {"spark.log.level": "OFF", "spark.io.encryption.enabled": "true", "spark.executor.memory": "8g"}
    )


@on_amazon
def test_a_token_is_renewed_before_it_expires_and_kept_if_that_fails(amazon, gateway, type_):
    amazon.token_seconds = 200
    amazon.refusals["GetSessionEndpoint"] = itertools.chain(
        ["", "", ""], itertools.repeat(refused(500, "InternalServiceException"))
    )

    check(amazon.engine(type_))

    _, second, third = amazon.tokens
    assert [each["x-aws-proxy-auth"] for each in gateway.seen[:3]] == [second, third, third]


@on_amazon
def test_a_request_whose_answer_is_lost_starts_one_session(amazon, type_):
    amazon.refusals["CreateSession"] = iter([None])

    check(amazon.engine(type_))

    assert (amazon.requests.count("CreateSession"), len(amazon.sessions), amazon.running) == (2, 1, [])


@on_amazon
def test_a_session_that_does_not_start_is_ended_and_tried_again(amazon, type_, monkeypatch):
    amazon.fails_to_start = True
    with pytest.raises(TransientError, match="ended before it was ready: no capacity"):
        check(amazon.engine(type_))
    monkeypatch.setattr("patternops_core.providers.spark.hosted.engine.START_SECONDS", 0)
    with pytest.raises(TransientError, match="did not start in"):
        check(amazon.engine(type_))

    assert (len(amazon.sessions), amazon.running) == (2, [])


@pytest.mark.parametrize(
    ("type_", "status", "code", "kind", "expected"),
    [
        ("emr", 402, "ServiceQuotaExceededException", ThrottledError, "as many sessions as its quota"),
        ("emr", 404, "ResourceNotFoundException", TerminalError, "fix `application` or `region`"),
        ("emr", 409, "ConflictException", TransientError, "busy or failing"),
        ("emr", 400, "ValidationException", TerminalError, "ValidationException: words of the service"),
        ("emr", 500, "InternalServerException", TransientError, "busy or failing"),
        ("glue", 400, "ResourceNumberLimitExceededException", ThrottledError, "as its quota allows"),
        ("glue", 400, "AccessDeniedException", TerminalError, "grant these credentials the permission"),
        ("glue", 400, "OperationTimeoutException", TransientError, "busy or failing"),
        ("glue", 400, "InvalidInputException", TerminalError, "check `role`, `version`"),
    ],
)
def test_amazons_refusals_are_classified(amazon, type_, status, code, kind, expected):
    amazon.refusals["CreateSession"] = itertools.repeat(refused(status, code))

    with pytest.raises(kind, match=expected) as raised:
        check(amazon.engine(type_))

    assert type(raised.value) is kind
    assert KEYS["secret_key"] not in str(raised.value)


def test_a_cluster_that_is_starting_is_waited_for(gateway):
    engine, admit = databricks_cluster(gateway), gateway.admit
    starting = iter(
        [("FAILED_PRECONDITION", "INVALID_STATE: Cluster 0123 is in unexpected state Pending.")] * 2
    )
    gateway.admit = lambda headers: next(starting, None) or admit(headers)

    assert check(engine).endswith("on the Databricks cluster 0123-456789-abc")
    assert next(starting, None) is None


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"token": f"{TOKEN}-old"}, "Invalid access token"), ({"cluster": "other"}, "no such cluster")],
)
def test_a_cluster_that_refuses_says_why_without_the_token(gateway, options, expected):
    with pytest.raises(TerminalError, match=f"{expected}.*check `host`, `token` and `cluster`") as raised:
        check(databricks_cluster(gateway, **options))

    assert TOKEN not in str(raised.value)


@pytest.mark.filterwarnings("ignore:.RETRIES_EXCEEDED")
@pytest.mark.parametrize(
    ("type_", "status", "kind", "expected"),
    [
        ("emr", "UNAUTHENTICATED", TerminalError, "00abc refuses the session's token"),
        ("glue", "RESOURCE_EXHAUSTED", ThrottledError, "too many sessions or requests"),
        ("databricks_cluster", "RESOURCE_EXHAUSTED", ThrottledError, "too many sessions or requests"),
        ("databricks_cluster", "UNAVAILABLE", TransientError, "cannot be reached; .* check `host`"),
    ],
)
def test_a_gateways_refusal_is_told_in_the_engines_own_terms(amazon, gateway, type_, status, kind, expected):
    engine = databricks_cluster(gateway) if type_ == "databricks_cluster" else amazon.engine(type_)
    gateway.admit = lambda headers: (status, "no")

    with pytest.raises(kind, match=expected):
        check(engine)

    assert amazon.running == []


@pytest.mark.s3
@pytest.mark.parametrize(
    ("details", "attempts", "expected"),
    [("no", 2, "too many sessions or requests"), ("gRPC message exceeds maximum size 4", 1, "too large")],
)
def test_a_server_that_runs_out_of_room_midway_is_tried_again_unless_the_message_is_too_large(
    project, bucket, gateway, monkeypatch, details, attempts, expected
):
    write_profile(project, engine=databricks_cluster(gateway), store=bucket.place("delta", "store"))
    project.pipeline("s: {transform: select 1 as n, policy: {retry: {max: 1}}}")
    session = pytest.importorskip("patternops_core.providers.spark.session").Session
    staged, admit = session.staged, gateway.admit

    def refused_midway(self, sql):
        gateway.admit = lambda headers: ("RESOURCE_EXHAUSTED", details)
        try:
            return staged(self, sql)
        finally:
            gateway.admit = admit

    monkeypatch.setattr(session, "staged", refused_midway)

    result = project.run().stages["s"]
    assert (result.attempts, expected in result.error) == (attempts, True)


@pytest.mark.filterwarnings("ignore:.RETRIES_EXCEEDED")
def test_no_token_is_sent_to_a_gateway_that_is_not_trusted(gateway):
    with pytest.raises(TerminalError, match="not trusted; for a private authority set `ca_file`"):
        check(databricks_cluster(gateway, ca_file=None))

    assert gateway.seen == []


def test_a_spark_that_is_too_old_is_refused(amazon, monkeypatch):
    monkeypatch.setattr("pyspark.sql.connect.session.SparkSession.version", "3.5.6-amzn-2")

    with pytest.raises(TerminalError, match=r"Spark 3\.5\.6-amzn-2.*use 4\.1 or later"):
        check(amazon.engine("emr"))

    assert amazon.running == []
