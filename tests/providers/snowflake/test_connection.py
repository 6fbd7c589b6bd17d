"""Snowflake as a source and a destination, on its emulator."""

import base64
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from threading import Barrier

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from patternops_core.contracts.errors import TerminalError
from patternops_core.runtime.local import run_locally
from patternops_core.runtime.request import RunRequest
from tests.support import processes, snowflake
from tests.support.snowflake import account  # noqa: F401

pytestmark = [pytest.mark.snowflake, pytest.mark.xdist_group("snowflake")]

PUBLISH = """
    s: {acquire: {object: in.csv}, columns: {id: integer}, write: append}
    out: {publish: {dataset: s, to: it, object: sent, write: append}}
"""


@pytest.fixture
def seen(project, account):  # noqa: F811
    connect(project, account)
    return account


def connect(project, to, **options):
    project.write(
        "patternops.yaml", json.dumps({"profiles": {"a": {"connections": {"it": to.options(**options)}}}})
    )


def sent(seen):
    return [id_ for (id_,) in seen.rows("select id from sent order by id", schema="public")]


def one_row_waits(project):
    project.pipeline(PUBLISH)
    project.write("in.csv", "id\n1\n")
    project.complete()
    project.write("in.csv", "id\n2\n")
    project.complete(run_id="r", stages=["s"])


def test_a_session_that_misses_anothers_commit_writes_nothing(project, seen):
    def stale_once(statement):
        if statement.sql.startswith("select number_ from") and len(asked) < 2:
            asked.append(statement)
            if len(asked) == 1:  # The new session sees one commit more than the one that holds the lock.
                return seen.carry_out(statement.rewritten(statement.sql.replace("number_", "number_ + 1")))
        return None

    asked = []
    one_row_waits(project)
    seen.interfere = stale_once

    result = project.complete(run_id="r")["out"]

    assert (result.attempts, sent(seen)) == (2, [1, 2])
    assert len({snowflake.session_of(each.request) for each in asked}) == 2


def test_a_merge_needs_no_correlated_subquery(project, seen):
    project.pipeline(PUBLISH.replace("sent, write: append", "sent, write: {mode: merge, key: id}"))
    for text in ("id,v\n1,a\n,a\n", "id,v\n2,b\n,b\n"):
        project.write("in.csv", text)
        project.complete()

    assert seen.rows("select id, v from sent order by id", schema="public") == [
        (1, "a"),
        (2, "b"),
        (None, "b"),
    ]
    assert [each.sql for each in seen.history if "exists (select" in each.sql] == []


def test_an_encrypted_key_signs_the_login_and_is_not_sent(project, seen):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"open sesame"),
    )
    project.write("key.p8", pem)
    project.write("in.csv", "id\n1\n")
    project.pipeline(PUBLISH)
    connect(project, seen, password=None, private_key="${file:key.p8}", private_key_passphrase="open sesame")

    project.complete(run_id="r")

    login = seen.logins[0]
    signed, _, signature = login["TOKEN"].rpartition(".")
    key.public_key().verify(
        base64.urlsafe_b64decode(signature + "=="), signed.encode(), padding.PKCS1v15(), hashes.SHA256()
    )
    public = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    claims = json.loads(base64.urlsafe_b64decode(signed.partition(".")[2] + "=="))
    assert claims["iss"] == f"TESTS.ANN.SHA256:{base64.b64encode(hashlib.sha256(public).digest()).decode()}"
    assert (login["AUTHENTICATOR"], "PASSWORD" in login, "sesame" in str(login)) == (
        "SNOWFLAKE_JWT",
        False,
        False,
    )
    assert {json.dumps(each.tag) for each in seen.history} == {
        '{"application": "patternops", "pipeline": "p", "stage": "out", "run": "r"}'
    }

    project.write("key.txt", base64.encodebytes(pem))
    connect(project, seen, password=None, private_key="${file:key.txt}", private_key_passphrase="open sesame")
    project.complete()
    assert seen.logins[-1]["AUTHENTICATOR"] == "SNOWFLAKE_JWT"

    connect(project, seen, password=None, private_key="${file:key.p8}")
    assert project.error("out").startswith("`private_key` cannot be read")


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"password": None}, "give either `private_key` or `password`"),
        ({"url": "http://snowflake.example"}, "in the clear"),
        ({"url": "https://snowflake.example/console"}, "only the address"),
    ],
)
def test_bad_options_are_refused_at_validation(project, seen, options, told):
    connect(project, seen, **options)
    project.pipeline(PUBLISH)

    assert told in project.problems()[0]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("390100", "the password was refused"),
        ("394304", "the key was refused"),
        ("390913", "trial has ended"),
    ],
)
def test_a_refused_login_is_not_tried_again(project, seen, code, told):
    project.pipeline("s: {acquire: {from: it, object: orders}}")
    refusal = {"success": False, "code": code, "message": "No.", "data": {}}
    seen.admit = lambda login: snowflake.answer(refusal)

    assert told in project.error()
    assert project.waits == []


@pytest.mark.parametrize(
    ("code", "state", "told", "retried"),
    [
        (625, "57014", "held a lock for too long", True),
        (630, "57014", "timeout", True),
        (606, "57P03", "no warehouse is active", False),
        (100038, "22018", "refused a value", False),
        (100078, "22000", "too long", False),
        (100074, "54000", "too long", False),
        (90064, "22000", "its query history says why", False),
        (390115, None, "the session has expired", True),
        (100183, "P0000", "its query history says why", False),
    ],
)
def test_errors_are_classified_and_quote_no_value(project, seen, code, state, told, retried):
    project.pipeline("s: {acquire: {from: it, object: orders}, policy: {retry: {max: 1}}}")
    seen.interfere = lambda statement: snowflake.refusal(code, state, "Value 'hush' is not recognized")

    error = project.error()

    assert (told in error, f"{code:06}" in error, "hush" in error) == (True, True, False)
    assert bool(project.waits) == retried


def test_an_untrusted_certificate_is_not_tried_again():
    connector = pytest.importorskip("snowflake.connector")
    from patternops_core.providers.snowflake.errors import explain, explain_refusal

    error = connector.errors.NonRetryableTlsError("certificate verify failed", 250003)

    for cause in (explain(error), explain_refusal(error)):
        assert (cause.kind, "certificate" in cause.text) == (TerminalError, True)


def test_a_table_is_read_by_its_cursor_from_one_snapshot(project, seen):
    seen.rows(
        "create table orders (id int, total number(10,2), seen timestamp_tz, doc variant, raw binary)",
        """insert into orders select 1, 1.25, cast('2024-01-01 10:00:00+02:00' as timestamp_tz), parse_json('{"a":1}'), to_binary('00ff', 'hex')""",
        schema="public",
    )
    project.pipeline("s: {acquire: {from: it, object: public.orders, incremental: {cursor: seen}}}")
    project.complete()
    seen.rows(
        "insert into orders (id, seen) values (2, '2024-01-01 09:00:00+00:00'), (3, '2024-01-01 07:00:00+00:00')",
        schema="public",
    )

    def write_after_the_snapshot(statement):
        if statement.sql.startswith("select") and "from patternops_" in statement.sql:
            seen.rows(
                "insert into orders (id, seen) values (4, '2030-01-01 00:00:00+00:00')", schema="public"
            )

    seen.interfere = write_after_the_snapshot
    project.complete()

    assert project.rows("select id, total, doc, raw from p.s order by id") == [
        (1, Decimal("1.25"), '{"a":1}', b"\0\xff"),
        (2, None, None, None),
    ]
    assert not any("2024" in each.sql for each in seen.history)


def test_what_is_missing_or_would_not_fit_is_named(project, seen):
    seen.rows("create table sent (id number(10,0), price number(10,1))", schema="public")
    project.write("in.csv", "id,price\n1,1.25\n")
    project.pipeline(PUBLISH + "    t: {acquire: {from: it, object: nowhere}}")

    stages = project.run().stages

    assert "`PRICE` is NUMBER(10,1), which would not keep values of type decimal(18,2)" in stages["out"].error
    assert "there is no such table or view" in project.error("t", stages=["t"])


def test_kill_it_before_the_commit_and_run_it_again(project, seen):
    one_row_waits(project)

    target = "patternops_core.providers.snowflake.destination:TableWriter.run"
    processes.killed(project.root, target, "after", "run", ".", "--run-id", "r")
    assert sent(seen) == [1]
    seen.abort_open_transactions()

    project.complete(run_id="r")
    assert sent(seen) == [1, 2]


@pytest.mark.parametrize("landed", [True, False])
def test_a_delivery_that_gets_no_answer_arrives_once(project, seen, landed):
    one_row_waits(project)

    def lose_the_answer(statement):
        if statement.sql != "commit" or not seen.history[-2].sql.startswith('insert into "PUBLIC"."SENT"'):
            return None
        seen.interfere = lambda statement: None
        if landed:
            seen.carry_out(statement)
        return snowflake.refusal(603, "XX000", "SQL execution internal error")

    seen.interfere = lose_the_answer
    project.complete(run_id="r")

    assert (sent(seen), len(project.waits)) == ([1, 2], 0 if landed else 1)


def test_of_racing_deliveries_of_the_same_rows_one_lands(project, seen):
    one_row_waits(project)
    together, loaded = Barrier(2), set()

    def at_the_same_moment(statement):
        if statement.sql.startswith("put") and statement.tag["run"] not in loaded:
            loaded.add(statement.tag["run"])
            together.wait(120)

    seen.interfere = at_the_same_moment
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda run_id: project.complete(run_id=run_id, stages=["out"]), "ab"))

    assert sent(seen) == [1, 2]


def test_a_dropped_table_is_filled_again(project, seen):
    one_row_waits(project)
    seen.rows("drop table sent", schema="public")

    project.complete(run_id="r")

    assert sent(seen) == [1, 2]


def test_emptied_receipts_stop_a_delivery_and_the_advice_fixes_it(project, seen):
    one_row_waits(project)
    seen.rows("delete from patternops_receipts", schema="public")

    assert "drop it and the published tables" in project.error("out", run_id="r")
    assert sent(seen) == [1]

    seen.rows("drop table patternops_receipts", "drop table sent", schema="public")
    run_locally(project.plan(), RunRequest(run_id="anew", stages=["out"], full_refresh=True))
    assert sent(seen) == [1, 2]


def test_a_function_runs_statements_with_bound_values(project, account):  # noqa: F811
    project.code(
        """
        def work(context):
            db = context.connection
            db.execute("create table sent (id integer)")
            with db.transaction():
                db.execute("insert into sent values (:id)", [{"id": 4711}, {"id": 2}])
            return db.execute("select id from sent where id > :least and :least > 0", {"least": 2})
        """,
        f"profiles: {json.dumps({'a': {'connections': {'it': account.options()}}})}",
    )
    project.pipeline("s: {use: work, connection: it}")

    project.complete()

    assert (sent(account), project.column("select id from p.s")) == ([2, 4711], [4711])
