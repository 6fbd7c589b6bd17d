"""GCS and Azure. Every client here has a loopback endpoint and dummy credentials."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from threading import Barrier
from urllib.parse import unquote, urlencode

import pytest

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.services.data.maintenance import maintain
from patternops_core.services.project.definitions import open_project
from patternops_core.toolkit import locations
from patternops_core.toolkit.storage import azure, gcs, objects, requests
from patternops_core.toolkit.storage.local import LocalFolder
from patternops_core.toolkit.storage.options import AzureOptions, GcsOptions, azure_address
from tests.support import services
from tests.support.remote_folders import at, azure_signature, place, service_account  # noqa: F401
from tests.support.s3 import refusal, write_profile

# ruff: noqa: F811

APPEND = "s: {transform: select 1 as id, write: append}"


@pytest.fixture(autouse=True)
def _no_login(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name in ("CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(requests, "TRIES", 1)


@at("azure", "gcs", "sftp")
def test_a_folder_behaves_as_one_on_a_disk(place, tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "PART_BYTES", 5 << 20)
    near, far = LocalFolder(tmp_path), place.folder()
    for name in (
        "a.csv",
        "ab.csv",
        "b +%20é.csv",
        ".h.csv",
        "d/a.csv",
        "d/e/b.csv",
        "d/.x/c.csv",
        "d2/a.txt",
    ):
        for folder in (near, far):
            folder.replace(name, name.encode())
    for (
        pattern
    ) in "* ** **/*.csv d/** d*/*.csv */*/* d/**/b.csv a?.csv ab* b* [!a]*.csv .* d/.*/* d/e* no/*".split():  # noqa: SIM905
        found = [sorted(entry.name for entry in folder.files(pattern)) for folder in (near, far)]
        assert found[0] == found[1], pattern
    assert far.files("b*")[0].stamp == far.entry("b +%20é.csv").stamp
    assert (far.entry("d"), far.is_folder("d"), far.is_folder("no")) == (None, True, False)

    content = random.Random(0).randbytes(6 << 20)
    far.replace("d/large", b"old")
    with pytest.raises(ZeroDivisionError), far.replacing("d/large") as stream:
        stream.write(content) / 0
    assert far.read("d/large") == b"old"
    with far.replacing("large") as stream:
        stream.write(content)
    far.move(far.entry("large"), "d/large")
    listed = far.entry("d/large")
    assert far.open(listed).read() == content
    far.replace("d/large", b"new")
    with pytest.raises(TransientError, match="changed while it was being read"):
        far.open(listed).read()

    far.remove(["a.csv", "absent"])
    far.remove_folder("d")
    assert sorted(each.name for each in far.files("**")) == ["ab.csv", "b +%20é.csv", "d2/a.txt"]
    with pytest.raises(FileNotFoundError):
        far.read("a.csv")


@at("azure", "gcs")
def test_of_two_commits_sent_at_once_one_wins_and_nothing_is_lost(project, place):
    place.as_store(project)
    project.pipeline(APPEND)
    project.complete(run_id="first")
    both, statuses = Barrier(2, timeout=60), []

    def together(request):
        if not (
            request.method == "PUT" and unquote(request.path).endswith("_delta_log/" + "2.json".zfill(25))
        ):
            return place.forward(request)
        both.wait()
        statuses.append((answer := place.forward(request))[0])
        return answer

    place.proxy.answer = together
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda run: project.complete(run_id=run), "ab"))

    assert sorted(statuses) in ([200, 412], [201, 409])
    list(maintain(open_project(project.root, None), timedelta(0)))
    assert sorted(project.column("select _run_id from p.s")) == ["a", "b", "first"]
    assert len(place.folder().files("p/s/part-*")) == 1
    assert list(project.root.rglob("*.parquet")) == []
    project.cli("drop", "p.s", "--yes")
    assert place.folder().files("p/s/part-*") == []


@at("azure", "gcs")
def test_no_table_is_begun_on_a_server_that_ignores_the_condition(project, place):
    place.as_store(project)
    project.pipeline(APPEND)

    def careless(request):
        status, headers, body = place.forward(request)
        return (200, [("ETag", '"1"')], b"") if status in (409, 412) else (status, headers, body)

    place.proxy.answer = careless

    assert "ignores the conditions that fence commits; upgrade it" in project.error()
    assert place.folder().files("**/*.json") == []


@at("gcs")
def test_a_server_that_lists_from_the_start_is_no_store_but_serves_files(place):
    place.proxy.answer = lambda request: place.forward(
        replace(request, path=request.path.replace("start-after", "unknown"))
    )
    folder = place.folder()
    for name in ("a", "b1", "c"):
        folder.replace(name, b"x")

    assert [each.name for each in folder.files("b*")] == ["b1"]
    with pytest.raises(TerminalError, match="cannot start a listing at a name"):
        folder.check_writable()


@at("azure", "gcs")
def test_failures_name_their_fix_and_no_secret(place):
    is_azure = "azure" in place.keys
    wrong = {"account_key": "d3Jvbmc="} if is_azure else {"key": service_account("other")[0]}
    with pytest.raises(TerminalError, match=r"credentials were refused|access is denied"):
        place.changed(**wrong).folder().files("*")
    with pytest.raises(TerminalError, match=r"is malformed|are incomplete") as caught:
        place.changed(
            **{"account_key": "hush!"}
            if is_azure
            else {"key": '{"type": "service_account", "private_key": "hush"}'}
        ).folder().files("*")
    assert "hush" not in str(caught.value)
    if is_azure:
        with pytest.raises(TerminalError, match="no such container; create it"):
            place.changed("az://absent").folder().files("*")
    place.proxy.answer = lambda request: refusal(503, "ServerBusy")
    with pytest.raises(TransientError, match=r"busy or failing \(503 ServerBusy\)$"):
        place.folder().files("*")


@at("azure")
def test_a_store_by_a_signature_in_a_connection_string(project, place, monkeypatch):
    server, container = services.running("azure"), place.keys["path"].split("/")[2]
    fields = {"sp": "racwdl", "se": "2099-01-01T00:00:00Z", "sv": "2020-12-06", "sr": "c"}
    signed = [
        "racwdl",
        "",
        fields["se"],
        f"/blob/tests/{container}",
        "",
        "",
        "",
        fields["sv"],
        "c",
        *[""] * 7,
    ]
    token = urlencode(fields | {"sig": azure_signature(server, "\n".join(signed))})
    monkeypatch.setenv(
        "PATTERNOPS_CONNECTION_WASB_CONNECTION_STRING",
        f"BlobEndpoint={server['endpoint']};SharedAccessSignature={token}",
    )
    options = {"connection_string": "${orchestrator:wasb:connection_string}"}
    path = f"abfss://{container}@tests.dfs.core.windows.net/data"
    write_profile(project, store={"type": "delta", "path": path, "azure": options})
    project.pipeline(APPEND)

    project.complete()

    assert project.column("select id from p.s") == [1]
    assert len(place.folder().files("p/s/part-*")) == 1


@at("azure")
def test_a_service_principal_is_exchanged_for_a_token(place, monkeypatch):
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", place.proxy.endpoint)

    def answer(request):
        if request.path == "/tenant/oauth2/v2.0/token":
            token = b'{"access_token": "granted", "expires_in": 3600}'
            return (200, [], token) if b"client_secret=right" in request.body else (401, [], b"{}")
        assert request.headers["authorization"] == "Bearer granted"
        return 200, [], b"<EnumerationResults><Blobs/></EnumerationResults>"

    place.proxy.answer = answer
    principal = {"account_key": None, "tenant_id": "tenant", "client_id": "client"}

    assert place.changed(**principal, client_secret="right").folder().files("*") == []
    with pytest.raises(TerminalError, match="the service principal was refused"):
        place.changed(**principal, client_secret="wrong").folder().files("*")


def test_the_choice_of_google_credentials(tmp_path, monkeypatch):
    assert gcs.choose_credentials(GcsOptions()) == {}
    (login := tmp_path / "application_default_credentials.json").write_text('{"type": "authorized_user"}')
    assert gcs.choose_credentials(GcsOptions()) == {"google_application_credentials": str(login)}

    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(named := tmp_path / "key.json"))
    with pytest.raises(TerminalError, match="cannot read"):
        gcs.choose_credentials(GcsOptions())
    named.write_text('{"type": "external_account"}')
    with pytest.raises(TerminalError, match="federated or impersonated"):
        gcs.choose_credentials(GcsOptions())
    named.write_text(key := '{"type": "service_account"}')
    assert gcs.choose_credentials(GcsOptions()) == {"google_application_credentials": str(named)}

    assert gcs.choose_credentials(GcsOptions(key=key)) == {"google_service_account_key": key}
    with pytest.raises(TerminalError, match="give the text of its JSON file"):
        gcs.choose_credentials(GcsOptions(key="key.json"))


def test_the_choice_of_azure_credentials(tmp_path, monkeypatch):
    def chosen(**stated):
        found = azure.choose_credentials(AzureOptions(**stated), azure_address("az://c", "own", None)[2])
        return " ".join(found.values())

    assert chosen() == "managed_identity"
    (tmp_path / "azureProfile.json").touch()
    (tmp_path / "az").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert chosen() == "azure_cli true"
    with pytest.raises(TerminalError, match=r"needs `azure\.tenant_id`"):
        chosen(client_secret="s")
    for name, value, expected in [
        ("CLIENT_ID", "c", "managed_identity c"),
        ("TENANT_ID", "t", "managed_identity c"),
        ("FEDERATED_TOKEN_FILE", "f", "workload_identity t c f"),
        ("CLIENT_SECRET", "s", "client_secret t c s"),
        ("STORAGE_SAS_TOKEN", "sig", "sas_token sig"),
        ("STORAGE_KEY", "k", "access_key k"),
        ("STORAGE_CONNECTION_STRING", "AccountName=other;AccountKey=o==", "access_key k"),
        ("STORAGE_CONNECTION_STRING", "AccountName=own;AccountKey=o==", "access_key o=="),
    ]:
        monkeypatch.setenv(f"AZURE_{name}", value)
        assert chosen() == expected
    assert (chosen(sas_token="mine"), chosen(client_secret="mine")) == (
        "sas_token mine",
        "client_secret t c mine",
    )


def test_only_a_guessed_identity_that_does_not_answer_is_a_lasting_failure():
    message = "Generic GCS error: Error performing token request: Error performing GET: HTTP error"

    assert requests.is_lasting_token_failure(message, is_guess=True)
    assert not requests.is_lasting_token_failure(message, is_guess=False)


@pytest.mark.parametrize(
    ("options", "namespace"),
    [
        ({"path": "gs://b/in"}, "gs://b"),
        (
            {"path": "az://c/in", "azure": {"connection_string": "AccountName=a;AccountKey=k"}},
            "abfss://c@a.dfs.core.windows.net",
        ),
        ({"path": "abfs://c@a.blob.core.windows.net/in/"}, "abfss://c@a.dfs.core.windows.net"),
        ({"path": "sftp://me@host/in"}, "sftp://host:22"),
    ],
)
def test_a_place_has_one_name_however_it_is_written(options, namespace, tmp_path):
    found = locations.of_file(options, Site(tmp_path, tmp_path), "a.csv")

    assert (found.namespace, found.name) == (namespace, "in/a.csv")


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (
            {"store": {"type": "delta", "path": "sftp://me@host/a"}},
            "SFTP cannot fence two racing commits; keep the store",
        ),
        ({"engine": "spark", "store": {"type": "delta", "path": "gs://b/a"}}, "no object storage but S3"),
        (
            {"connections": {"a": {"type": "files", "path": "sftp://me:hush@host/a"}}},
            "any password under `sftp`",
        ),
        (
            {"connections": {"a": {"type": "files", "path": "az://c/a?sv=1&sig=hush"}}},
            "any keys under `azure`",
        ),
    ],
)
def test_what_is_refused_at_validation(project, profile, message):
    project.write("patternops.yaml", json.dumps({"profiles": {"dev": profile}}))
    project.pipeline(APPEND)

    (problem,) = project.problems()

    assert message in problem
    assert "hush" not in problem


@at("azure", "gcs", "sftp")
def test_a_split_workbook_loses_the_files_that_have_no_rows(project, place):
    place.as_connection(project)
    stages = """
        s: {transform: "select unnest([%s]) as k"}
        out: {publish: {dataset: s, to: lake, object: 'k={k}/a.xlsx', split_by: k}}
        """
    for values in ("'a', 'b/c'", "'b/c', 'd'"):
        project.pipeline(stages % values)
        project.complete()
    project.pipeline("s: {acquire: {from: lake, object: '*/*.xlsx'}}", name="back")
    project.complete("back")

    folder = place.folder()
    assert sorted(each.name for each in folder.files("**")) == ["_SUCCESS", "k=b%2Fc/a.xlsx", "k=d/a.xlsx"]
    assert (len(folder.files(".*/**")), folder.is_folder("k=a")) == (1, False)
    assert project.column("select k from back.s order by k") == ["b/c", "d"]
