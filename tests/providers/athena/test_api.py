"""The engine's calls of Athena and Glue, against botocore's description of those APIs."""

from datetime import UTC, datetime, timedelta

import pytest
from botocore.stub import ANY, Stubber

from patternops_core.contracts.errors import StageTimeoutError, TerminalError, ThrottledError, TransientError
from patternops_core.providers.athena.catalog import Catalog
from patternops_core.providers.athena.service import Athena
from tests.support.athena import WORKGROUP, client

RESULTS = "s3://lake/store/_work/1/results"
QUERY = {"QueryExecutionId": "q1"}
SECRET = "Cannot cast 'hunter2' to INT"


@pytest.fixture(scope="module")
def clients():
    return {name: client(name, "http://127.0.0.1:9") for name in ("athena", "glue")}


@pytest.fixture
def api(clients):
    with Stubber(clients["athena"]) as stubber:
        stubber.athena = Athena(clients["athena"], "etl")
        yield stubber
        stubber.assert_no_pending_responses()


def runs(api, *states, results=None, **status):
    request = {
        "QueryString": "select 1",
        "ClientRequestToken": ANY,
        "WorkGroup": "etl",
        "ResultConfiguration": {"OutputLocation": f"{RESULTS}/", **(results or {})},
    }
    api.add_response("start_query_execution", QUERY, request)
    for state in states:
        api.add_response(
            "get_query_execution", {"QueryExecution": {"Status": {"State": state, **status}}}, QUERY
        )


def test_a_query_is_followed_with_growing_pauses_up_to_a_bound(api, monkeypatch):
    pauses = []
    monkeypatch.setattr(api.athena._interrupted, "wait", pauses.append)
    runs(api, "QUEUED", "RUNNING", "QUEUED", *["RUNNING"] * 10, "SUCCEEDED")

    assert api.athena.run("select 1", RESULTS) == "q1"

    assert pauses == sorted(pauses)
    assert (len(pauses), pauses[0], pauses[-2:]) == (13, 0.1, [5, 5])


def test_an_interrupt_stops_the_query(api, monkeypatch):
    wait = api.athena._interrupted.wait
    monkeypatch.setattr(api.athena._interrupted, "wait", lambda pause: api.athena.interrupt() or wait(pause))
    runs(api, "RUNNING")
    api.add_response("stop_query_execution", {}, QUERY)

    with pytest.raises(StageTimeoutError):
        api.athena.run("select 1", RESULTS)


def test_a_query_that_cannot_be_followed_is_stopped(api):
    runs(api)
    api.add_client_error("get_query_execution", "InternalServerException", http_status_code=500)
    api.add_client_error("stop_query_execution", "InternalServerException", http_status_code=500)

    with pytest.raises(TransientError, match="cannot follow the query q1"):
        api.athena.run("select 1", RESULTS)


def test_only_the_first_page_starts_with_the_names(api):
    def page(*cells):
        return {
            "ResultSet": {
                "Rows": [{"Data": [{} if each is None else {"VarCharValue": each}]} for each in cells]
            }
        }

    api.add_response("get_query_results", page("c0", "a") | {"NextToken": "2"}, QUERY | {"MaxResults": 1000})
    api.add_response(
        "get_query_results", page() | {"NextToken": "3"}, QUERY | {"MaxResults": 1000, "NextToken": "2"}
    )
    api.add_response(
        "get_query_results", page("c0", "", None), QUERY | {"MaxResults": 1000, "NextToken": "3"}
    )

    assert list(api.athena.pages("q1")) == [[["a"]], [], [["c0"], [""], [None]]]


def test_an_interrupt_ends_the_paging(api):
    api.add_response("get_query_results", {"ResultSet": {"Rows": []}, "NextToken": "2"})
    api.athena.interrupt()

    with pytest.raises(StageTimeoutError):
        list(api.athena.pages("q1"))


def test_a_query_asks_for_its_workgroups_encryption(api):
    encryption = {"EncryptionConfiguration": {"EncryptionOption": "SSE_KMS", "KmsKey": "alias/lake"}}
    settings = WORKGROUP | {"EnforceWorkGroupConfiguration": False, "ResultConfiguration": encryption}
    api.add_response("get_work_group", {"WorkGroup": {"Name": "etl", "Configuration": settings}})
    runs(api, "SUCCEEDED", results=encryption)

    api.athena.require_fitting_workgroup()

    assert api.athena.run("select 1", RESULTS) == "q1"


def test_the_size_of_a_statement_is_counted_in_bytes_before_it_is_sent(api):
    with pytest.raises(TerminalError, match="262,146 bytes of SQL, and Athena takes 262,144"):
        api.athena.run("é" * 131_073, RESULTS)


@pytest.mark.parametrize(
    ("category", "type_", "retryable", "words", "kind", "cause"),
    [
        (
            2,
            1100,
            False,
            "INVALID_CAST_ARGUMENT: Cannot cast 'patternops_fault conversion date' to INT",
            TerminalError,
            "converted to DATE",
        ),
        (
            2,
            1100,
            False,
            f"INVALID_CAST_ARGUMENT: {SECRET}",
            TerminalError,
            "Athena failed with INVALID_CAST_ARGUMENT",
        ),
        (2, 1001, False, f"DIVISION_BY_ZERO: {SECRET}", TerminalError, "divided by zero"),
        (1, 100, False, SECRET, TransientError, "an error of type 100"),
        (3, 1302, True, SECRET, TransientError, "an error of type 1302"),
        (1, 0, False, SECRET, TerminalError, "exhausted Athena's resources"),
        (1, 206, True, SECRET, TerminalError, "longer than Athena allows"),
        (3, 1403, True, SECRET, ThrottledError, "throttling"),
        (2, 1501, False, SECRET, TerminalError, "grant the permission"),
    ],
)
def test_a_failed_query_is_classified_and_not_quoted(api, category, type_, retryable, words, kind, cause):
    runs(
        api,
        "FAILED",
        StateChangeReason=words,
        AthenaError={
            "ErrorCategory": category,
            "ErrorType": type_,
            "Retryable": retryable,
            "ErrorMessage": words,
        },
    )

    with pytest.raises(kind, match=cause) as caught:
        api.athena.run("select 1", RESULTS)

    assert (type(caught.value), "q1" in str(caught.value), "hunter2" in str(caught.value)) == (
        kind,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("Bytes scanned limit was exceeded", "scanned more than"),
        ("Query timeout", "longer than"),
        ("Query cancelled by user", "was cancelled"),
    ],
)
def test_a_query_that_athena_or_a_person_cancels_is_not_tried_again(api, reason, cause):
    runs(api, "CANCELLED", StateChangeReason=reason)

    with pytest.raises(TerminalError, match=cause):
        api.athena.run("select 1", RESULTS)


@pytest.mark.parametrize(
    ("code", "status", "kind", "cause"),
    [
        ("TooManyRequestsException", 400, ThrottledError, "too many"),
        ("ThrottlingException", 400, ThrottledError, "too many"),
        ("InternalServerException", 500, TransientError, "busy or failing"),
        ("ExpiredTokenException", 400, TransientError, "ExpiredTokenException"),
        ("AccessDeniedException", 400, TerminalError, "access is denied"),
        ("UnrecognizedClientException", 400, TerminalError, "keys were refused"),
        ("InvalidRequestException", 400, TerminalError, "400 InvalidRequestException MALFORMED_QUERY"),
    ],
)
def test_a_refused_request_is_classified_and_not_quoted(api, code, status, kind, cause):
    api.add_client_error(
        "start_query_execution",
        code,
        SECRET,
        status,
        modeled_fields={"AthenaErrorCode": "MALFORMED_QUERY"} if "Invalid" in code else None,
    )

    with pytest.raises(kind, match=cause) as caught:
        api.athena.run("select 1", RESULTS)

    assert (type(caught.value), "hunter2" in str(caught.value), caught.value.__suppress_context__) == (
        kind,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("settings", "obstacle"),
    [
        (
            {"EngineVersion": {"EffectiveEngineVersion": "PySpark engine version 3"}},
            "does not run Athena engine version 3",
        ),
        (
            {
                "EnforceWorkGroupConfiguration": True,
                "ResultConfiguration": {"OutputLocation": "s3://results/"},
            },
            "a place of its own",
        ),
        ({"ManagedQueryResultsConfiguration": {"Enabled": True}}, "a place of its own"),
        (
            {
                "EnableMinimumEncryptionConfiguration": True,
                "ResultConfiguration": {"EncryptionConfiguration": {"EncryptionOption": "CSE_KMS"}},
            },
            "client's side",
        ),
    ],
)
def test_a_workgroup_that_would_break_a_guarantee_is_refused(api, settings, obstacle):
    lenient = {
        "EnforceWorkGroupConfiguration": False,
        "ResultConfiguration": {"OutputLocation": "s3://results/"},
    }
    for each in (lenient, settings):
        api.add_response("get_work_group", {"WorkGroup": {"Name": "etl", "Configuration": WORKGROUP | each}})

    assert api.athena.require_fitting_workgroup() == "Athena engine version 3"
    with pytest.raises(TerminalError, match=obstacle):
        api.athena.require_fitting_workgroup()


def test_a_session_drops_its_tables_and_those_that_were_left_long_ago(clients):
    catalog, now, ours = Catalog(clients["glue"], "work"), datetime.now(UTC), {"patternops_format": "1"}
    found = [
        ("patternops_work_a_0", 8, ours),
        ("patternops_work_b_0", 6, ours),
        ("patternops_work_c_0", 8, {}),
        ("sales", 8, ours),
    ]
    with Stubber(clients["glue"]) as glue:
        glue.add_client_error("create_table", "AlreadyExistsException")  # Its first answer was lost.
        for _ in range(100):
            glue.add_response("create_table", {})
        names = [catalog.create({"c0": "text"}, "s3://lake/x").partition(".")[2] for _ in range(101)]
        for some in (names[:100], names[100:]):
            glue.add_response("batch_delete_table", {}, {"DatabaseName": "work", "TablesToDelete": some})
        glue.add_response(
            "get_tables",
            {
                "TableList": [
                    {"Name": name, "CreateTime": now - timedelta(days), "Parameters": marks}
                    for name, days, marks in found
                ]
            },
        )
        glue.add_response(
            "batch_delete_table", {}, {"DatabaseName": "work", "TablesToDelete": ["patternops_work_a_0"]}
        )

        catalog.close()

        glue.assert_no_pending_responses()
