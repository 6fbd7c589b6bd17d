"""Credentials reach the connection's own origin, and nothing else."""

import json
import logging
import os
from base64 import b64encode

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.registry import providers
from tests.support.api import Api, Reply, connect, rows, self_signed, stored_ids

SECRET = "marked-secret-51c9"
QUERY_KEY = f"auth: {{type: key, parameter: api_key, key: {SECRET}}}"


def basic(login):
    return f"Basic {b64encode(login.encode()).decode()}"


@pytest.mark.parametrize(
    ("options", "header", "expected"),
    [
        ("auth: {type: bearer, token: '${env:API_SECRET}'}", "Authorization", f"Bearer {SECRET}"),
        ("auth: {type: basic, user: zoë, password: pw}", "Authorization", basic("zoë:pw")),
        ("auth: {type: key, header: X-Key, key: '${env:API_SECRET}'}", "X-Key", SECRET),
        ("headers: {accept: application/vnd.shop+json}", "Accept", "application/vnd.shop+json"),
        ("", "Authorization", None),
    ],
)
def test_each_request_has_what_the_profile_says_and_nothing_from_netrc(
    project, api, monkeypatch, options, header, expected
):
    monkeypatch.setenv("API_SECRET", SECRET)
    monkeypatch.setenv("NETRC", str(project.write("netrc", "default login someone password else")))
    connect(project, api.url, options)
    with_login = api.url.replace("//", "//someone:else@")
    api.replies(
        Reply(status=308, headers={"Location": "/v2/orders"}),
        Reply(rows(1), headers={"Link": f"<{with_login}/v2/orders?p=2>; rel=next"}),
        rows(2),
    )

    assert stored_ids(project) == [1, 2]
    assert [request.headers.get_all(header) for request in api.requests] == [expected and [expected]] * 3


def test_a_key_in_the_query_is_sent_once_and_is_in_no_log_or_file(project, api, caplog):
    connect(project, api.url, QUERY_KEY)
    api.replies(
        Reply(rows(1), headers={"Link": f"<?api_key={SECRET}&p=2>; rel=next"}),
        Reply(rows(2), headers={"Link": "<?p=3>; rel=next"}),
        [],
    )

    with caplog.at_level(logging.DEBUG):
        assert stored_ids(project) == [1, 2]

    assert [target.count(f"api_key={SECRET}") for target in api.targets] == [1, 1, 1]
    assert SECRET not in caplog.text
    assert project.files_holding([SECRET], inputs=["patternops.yaml"]) == []


@pytest.mark.parametrize("way", ["redirect", "link", "body", "scheme"])
def test_another_origin_is_never_asked(project, api, other, way):
    style = ", pagination: {type: url, next: next}" if way == "body" else ""
    connect(project, api.url, QUERY_KEY + style, "read: {records: data}")
    there = f"{other.url}/orders?api_key={SECRET}"
    replies = {
        "redirect": Reply(status=302, headers={"Location": there}),
        "link": Reply({"data": []}, headers={"Link": f"<{there.removeprefix('http:')}>; rel=next"}),
        "body": {"data": [], "next": there},
        "scheme": Reply(status=302, headers={"Location": api.url.replace("http:", "https:")}),
    }
    api.replies(replies[way])

    error = project.error()

    assert ("another origin" in error, SECRET in error, other.requests) == (True, False, [])


def test_redirects_have_a_limit(project, api):
    connect(project, api.url)
    api.answer = lambda request: Reply(status=302, headers={"Location": "/again"})

    assert "redirects more than 10 times" in project.error()


def test_an_object_cannot_leave_the_connection(project, api, other):
    connect(project, api.url)
    host = other.url.removeprefix("http://")
    for name in (f"{other.url}/a", f"//{host}/a", "a/%2e%2e/%2E%2E/b", "a?b=c"):
        project.pipeline(f"s: {{acquire: {{from: api, object: '{name}'}}}}")
        assert project.problems()
    project.pipeline(f"s: {{acquire: {{from: api, object: '@{host}/a b'}}}}")
    api.replies(rows(1))

    assert stored_ids(project) == [1]
    assert (api.targets, other.requests) == ([f"/@{host}/a%20b"], [])


@pytest.mark.parametrize("secret_in", ["header", "body"])
def test_an_access_token_is_fetched_and_renewed_when_it_runs_out(project, api, other, secret_in):
    client = f"client_id: me, client_secret: {SECRET}, scope: read, secret_in: {secret_in}"
    auth = f"auth: {{type: oauth2, token_url: '{other.url}/token', {client}}}"
    connect(
        project,
        api.url,
        f"{auth}, pagination: {{type: page, start: 1, recheck: false}}, headers: {{X-Tenant: shop}}",
    )
    other.replies({"access_token": "first"}, {"access_token": "second"})
    api.replies(rows(1), Reply(status=401), rows(2), [])

    assert stored_ids(project) == [1, 2]

    tokens = [request.headers["Authorization"] for request in api.requests]
    assert tokens == ["Bearer first"] * 2 + ["Bearer second"] * 2
    asked, form = other.requests[0], {"grant_type": "client_credentials", "scope": "read"}
    assert (asked.headers["Authorization"], asked.form, asked.headers["X-Tenant"]) == (
        (basic(f"me:{SECRET}"), form, None)
        if secret_in == "header"
        else (None, form | {"client_id": "me", "client_secret": SECRET}, None)
    )


def as_service_account(project, api, other, key):
    project.write("key.json", key)
    rest = f"scope: sheets drive, user: ada@example.com, token_url: '{other.url}/token'"
    connect(project, api.url, f"auth: {{type: service_account, key: '${{file:key.json}}', {rest}}}")


def test_a_service_account_signs_for_a_token_and_again_when_it_runs_out(project, api, other):
    private = rsa.generate_private_key(65537, 2048)
    pem = private.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
    key = {"client_email": "reader@example.com", "private_key": pem, "private_key_id": "k1"}
    as_service_account(project, api, other, json.dumps(key))
    other.replies({"access_token": "first"}, {"access_token": "second"})
    api.replies(Reply(status=401), rows(1))

    assert stored_ids(project) == [1]

    assert [each.headers["Authorization"] for each in api.requests] == ["Bearer first", "Bearer second"]
    form = other.requests[0].form
    assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
    claims = jwt.decode(form["assertion"], private.public_key(), ["RS256"], audience=f"{other.url}/token")
    assert (claims["iss"], claims["sub"], claims["scope"]) == (
        "reader@example.com",
        "ada@example.com",
        "sheets drive",
    )


@pytest.mark.parametrize(
    "key", [SECRET, "[]", json.dumps({"client_email": "a", "private_key": SECRET, "private_key_id": "k"})]
)
def test_what_is_no_service_accounts_key_is_neither_sent_nor_shown(project, api, other, key):
    as_service_account(project, api, other, key)

    error = project.error()

    assert "is not a service account's key" in error
    assert (SECRET in error, api.requests, other.requests) == (False, [], [])


def test_a_header_that_cannot_be_sent_is_not_shown(project, api):
    connect(project, api.url, f'auth: {{type: bearer, token: "{SECRET}\\nmore"}}')

    error = project.error()

    assert ("cannot be sent" in error, SECRET in error, api.requests) == (True, False, [])


def test_a_certificate_is_verified(project):
    with Api(self_signed(project.root / "server.pem")) as api:
        api.replies(rows(1))

        connect(project, api.url)
        assert "is not trusted (self-signed certificate)" in project.error()
        connect(project, api.url, "ca_file: p.yaml")
        assert "`ca_file` is not a readable file" in project.error()
        connect(project, api.url, "ca_file: server.pem")
        assert stored_ids(project) == [1]


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("http://api.invalid", {"auth": {"type": "bearer", "token": "t"}}),
        ("http://127.0.0.1.invalid", {"headers": {"X-Key": "k"}}),
        (
            "https://api.invalid",
            {
                "auth": {
                    "type": "oauth2",
                    "token_url": "http://a.invalid",
                    "client_id": "a",
                    "client_secret": "b",
                }
            },
        ),
    ],
)
def test_credentials_over_plain_http_need_consent(tmp_path, url, options):
    def create(**more):  # Nothing is looked up or asked until a part is read.
        return providers.create("connection", "http", {"url": url, **more}, Site(tmp_path, tmp_path))

    with pytest.raises(TerminalError, match="allow_plain_http: true"):
        create(**options)
    assert create(**options, allow_plain_http=True)
    assert create()


def test_a_form_login_gives_cookies_that_follow_the_server_and_go_nowhere_else(project, api, other, caplog):
    login = f"auth: {{type: login, endpoint: in, form: {{user: me, password: {SECRET}}}}}"
    connect(project, api.url, f"{login}, headers: {{X-Tenant: shop}}, redirects_to: ['{other.url}']")
    api.replies(
        Reply(status=302, headers={"Set-Cookie": "sid=marked-1; HttpOnly; Path=/", "Location": other.url}),
        Reply(rows(1), headers={"Set-Cookie": "sid=marked-2", "Link": "<?p=2>; rel=next"}),
        Reply(status=302, headers={"Location": f"{other.url}/rest?signature=x"}),
    )
    other.replies(rows(2))

    with caplog.at_level(logging.DEBUG):
        assert stored_ids(project) == [1, 2]

    assert api.requests[0].form == {"user": "me", "password": SECRET}
    assert [each.headers["Cookie"] for each in api.requests] == [None, "sid=marked-1", "sid=marked-2"]
    (elsewhere,) = other.requests
    assert (elsewhere.headers["Cookie"], elsewhere.headers["X-Tenant"]) == (None, None)
    assert (SECRET in caplog.text, "marked-" in caplog.text) == (False, False)


def test_a_logins_token_is_not_passed_on_and_a_failed_login_shows_nothing(project, api, other):
    login = "auth: {type: login, endpoint: in, user: me, password: pw, token_path: a.b, parameter: token}"
    connect(project, api.url, f"{login}, redirects_to: ['{other.url}']")
    passed_on = Reply(status=307, headers={"Location": f"{other.url}/?token={SECRET}&a=1"})
    api.replies({"error": SECRET}, {"a": {"b": SECRET}}, passed_on)
    other.replies(rows(1))

    assert project.error() == "the login gave no `a.b`; check `auth` in the profile"
    assert stored_ids(project) == [1]
    assert api.requests[0].headers["Authorization"] == basic("me:pw")
    assert (api.targets[2], other.targets) == (f"/v1/orders?token={SECRET}", ["/?a=1"])


def test_a_body_is_neither_sent_to_another_origin_nor_left_out(project, api, other):
    connect(project, api.url, f"redirects_to: ['{other.url}']", "body: {status: paid}")
    api.replies(Reply(status=307, headers={"Location": f"{other.url}/v1/orders"}))
    other.replies(rows(1, 2))

    assert "wants the body sent to another origin" in project.error()
    assert other.requests == []


def test_the_proxy_variables_are_honoured(project, api, other, monkeypatch):
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    proxy = other.url.replace("//", f"//me:{SECRET}@")
    monkeypatch.setenv("HTTP_PROXY", proxy)
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    connect(project, api.url, "auth: {type: bearer, token: t}")
    other.replies(rows(1), Reply(status=407))
    api.replies(rows(2))

    assert stored_ids(project) == [1]
    connect(project, api.url.replace("http:", "https:"), "auth: {type: bearer, token: t}")
    assert project.error().endswith("was refused by that proxy; check HTTPS_PROXY and NO_PROXY")
    monkeypatch.setenv("NO_PROXY", "example.com,127.0.0.1")
    connect(project, api.url)
    assert stored_ids(project) == [2]

    plain, tunnel = other.requests
    assert (plain.target, plain.headers["Proxy-Authorization"]) == (
        f"{api.url}/v1/orders",
        basic(f"me:{SECRET}"),
    )
    assert (tunnel.method, tunnel.headers["Authorization"]) == ("CONNECT", None)
