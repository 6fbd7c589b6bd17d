import subprocess
import sys

import pytest

from patternops_core.contracts.provider import Site
from patternops_core.services.setup.doctor import diagnose
from patternops_core.toolkit.storage import opening
from patternops_core.toolkit.storage.options import S3Options
from patternops_core.toolkit.storage.s3 import S3Bucket
from tests.support.s3 import Proxy, serving, with_tls, write_profile

pytestmark = pytest.mark.s3


@pytest.fixture
def use(project, bucket):
    """Sets up a pipeline that reads from the bucket, and keeps its dataset there."""
    bucket.put("data/a.csv", "id\n1\n")
    project.pipeline("s: {acquire: {from: lake, object: a.csv}}")

    def with_options(**options):
        lake, store = bucket.place("files", "data", **options), bucket.place("delta", "store", **options)
        write_profile(project, connections={"lake": lake}, store=store)

    return with_options


@pytest.mark.parametrize("key", ["access_key", "secret_key", "session_token"])
def test_wrong_keys_are_named_but_not_shown(project, bucket, use, key):
    use(**{key: "wrong-and-secret"})

    error = project.error()
    findings = {each.subject: each for each in diagnose(project.root, None)}

    assert ("the keys were refused" in error, project.waits) == (True, [])
    assert (findings["store"].state, findings["connection lake"].state) == ("failed", "failed")
    keys = ["wrong-and-secret", bucket.options["secret_key"]]
    assert not any(each in f"{error} {findings}" for each in keys)
    assert project.files_holding(keys, inputs=["patternops.yaml"]) == []


def test_a_missing_bucket_is_not_taken_for_a_late_file(project, bucket, use):
    write_profile(
        project,
        connections={"lake": {"type": "files", "path": f"s3://{bucket.name}-not", "s3": bucket.options}},
    )

    assert ("there is no such bucket; create it" in project.error(), project.waits) == (True, [])


def test_the_standard_variables_are_the_default_and_a_path_may_be_a_reference(
    project, bucket, use, monkeypatch
):
    names = {
        "endpoint": "AWS_ENDPOINT_URL",
        "access_key": "AWS_ACCESS_KEY_ID",
        "secret_key": "AWS_SECRET_ACCESS_KEY",
    }
    for option, variable in names.items():
        monkeypatch.setenv(variable, bucket.options[option])
    monkeypatch.setenv("LAKE", f"s3://{bucket.name}")
    lake, store = {"type": "files", "path": "${env:LAKE}/data"}, {"type": "delta", "path": "${env:LAKE}"}
    write_profile(project, connections={"lake": lake}, store=store)

    project.complete()

    assert (project.column("from p.s"), len(bucket.keys("p/s/part-"))) == ([1], 1)


def test_keys_in_the_profile_are_not_mixed_with_those_of_the_environment(project, use, monkeypatch):
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(variable, "of-another-account")
    use()

    project.complete()


def test_the_profiles_endpoint_comes_before_that_of_the_environment(project, use, s3_proxy, monkeypatch):
    for variable in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(variable, s3_proxy.endpoint)
    use()

    project.complete()

    assert s3_proxy.seen == []


@pytest.mark.parametrize("status", [200, 403])
def test_the_buckets_region_is_learnt_even_from_a_refusal(project, bucket, s3_proxy, status):
    s3_proxy.answer = lambda request: (status, [("x-amz-bucket-region", "eu-west-3")], b"")
    options = S3Options(**bucket.options | {"endpoint": s3_proxy.endpoint})

    assert S3Bucket(bucket.name, options, Site(project.root, project.root)).region() == "eu-west-3"


def test_tls_is_the_default_and_a_private_authority_must_be_named(
    project, use, s3_server, s3_proxy, tmp_path
):
    use(endpoint=s3_proxy.address)
    assert "start `s3.endpoint` with `http://`" in project.error()
    assert s3_proxy.seen == []

    secure = Proxy(s3_server["endpoint"])
    authority = with_tls(secure, tmp_path)
    with serving(secure):
        use(endpoint=secure.address)
        assert ("set `s3.ca_file`" in project.error(), project.waits) == (True, [])
        use(endpoint=secure.address, ca_file=authority)
        project.complete()
        assert project.column("from p.s") == [1]


def test_doctor_finds_a_server_that_cannot_fence_commits(project, bucket, use, s3_proxy):
    def store():
        return next(each for each in diagnose(project.root, None) if each.subject == "store")

    def heedless(request):
        status, headers, body = request.forward()
        return (200, [("ETag", '"new"')], b"") if status == 412 else (status, headers, body)

    use(endpoint=s3_proxy.endpoint)
    assert store().state == "ok"
    s3_proxy.answer = heedless
    assert "ignores the conditions" in store().detail
    assert bucket.keys() == ["data/a.csv"]


def test_half_a_pair_of_keys_is_refused(project, use):
    use(secret_key=None)

    assert "give both, or neither" in project.error()


def test_a_missing_extra_is_named(project, use, monkeypatch):
    use()
    monkeypatch.setattr(opening, "find_spec", lambda module: None)

    assert "pip install 'patternops[s3]'" in project.error()


def test_parsing_imports_no_client(project, use):
    use()
    script = (
        "import sys, pathlib; from patternops_core.compiler.project import compile_file;"
        "compile_file(pathlib.Path('p.yaml').resolve()); print({'botocore', 'fsspec', 'obstore', 'pyarrow'} & {*sys.modules})"
    )

    assert subprocess.check_output([sys.executable, "-c", script], cwd=project.root, text=True) == "set()\n"
