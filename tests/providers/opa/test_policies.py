"""Rego on the real OPA, as a binary and as a server."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from patternops_core.contracts.governance import Facts
from patternops_core.services.setup.doctor import diagnose
from tests.support import services
from tests.support.project import REPOSITORY, Project, eventually

pytestmark = pytest.mark.opa

EXAMPLES = REPOSITORY / "example_dags"
TOKEN = "a-token-for-tests"
STAGE = "s: {transform: select 1 as n, policy: {retry: {max: 2}}}"
RULES = """
package patternops

deny contains "nothing is called forbidden" if input.stage == "forbidden"

counted contains sprintf("%d row of %s", [input.counts.written, input.columns[0].type])

flag := false

digits contains 1

keyed[reason] if {
	reason := "never"
	false
}

erring contains "never reached" if to_number(input.stage) > 1

huge contains sprintf("%0999d", [n]) if some n in numbers.range(1, 1100)
"""
ACCESS = f'package system.authz\n\nallow if input.identity == "{TOKEN}"\n\ndefault allow := false\n'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(folder, port, *arguments):
    command = [services.installed("opa", "opa"), "run", "--server", "--skip-version-check"]
    process = subprocess.Popen(
        [*command, f"--addr=127.0.0.1:{port}", *arguments], cwd=folder, stderr=subprocess.DEVNULL
    )

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listens)
        yield
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The options that reach a server with TLS and a token."""
    own, port = Project(tmp_path_factory.mktemp("opa")), free_port()
    own.write("rules.rego", RULES)
    own.write("access.rego", ACCESS)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=opa -addext subjectAltName=IP:127.0.0.1 -keyout key -out crt"
    subprocess.run(request.split(), cwd=own.root, check=True, capture_output=True)
    guarded = "--tls-cert-file=crt --tls-private-key-file=key --authentication=token --authorization=basic"
    with serving(own.root, port, *guarded.split(), "rules.rego", "access.rego"):
        yield {"url": f"https://127.0.0.1:{port}", "token": TOKEN, "ca_file": str(own.root / "crt")}


@pytest.fixture(params=["binary", "server"])
def either(request, project, opa):
    if request.param == "server":
        return request.getfixturevalue("server")
    project.write("my: policies/rules.rego", RULES)
    project.write("my: policies/..data/rules.rego", "a mounted folder's hidden files are not read")
    return {"files": "my: policies"}


def governed(project, stages=STAGE, **options):
    policy = {"type": "opa"} | {key: value for key, value in options.items() if value is not None}
    project.write("patternops.yaml", json.dumps({"profiles": {"dev": {"policies": [policy]}}}))
    project.pipeline(stages)


def health(project):
    return next(each for each in diagnose(project.root, None) if each.subject == "policy opa")


def test_a_rule_lets_one_stage_by_and_denies_another(project, either):
    governed(project, f"{STAGE}\nforbidden: {{transform: from s}}", **either)

    assert project.error("forbidden") == "the policy `opa` denies this: nothing is called forbidden"
    assert (project.column("from p.s"), project.waits) == ([1], [])


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("data/patternops/counted", "1 row of integer"),
        ("patternops.dney", "`patternops.dney` is undefined"),
        ("patternops.flag", "is not a set of texts"),
        ("patternops.digits", "is not a set of texts"),
        ("patternops.keyed", "is not a set of texts"),
        ("patternops.erring", "rules.rego:16: to_number"),
        ("patternops.huge", "over the limit of 1 MB"),
    ],
)
def test_anything_but_an_empty_set_denies_and_is_not_retried(project, either, rule, reason):
    governed(project, rule=rule, **either)

    error = project.error()

    assert error.startswith("the policy `opa` denies this: ")
    assert (reason in error, project.waits) == (True, []), error


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"token": "another"}, "answered 401; give the policy a `token`"),
        ({"token": None}, "answered 401"),
        ({"ca_file": None}, "is not trusted"),
        ({"ca_file": "p.yaml"}, "fix `ca_file`"),
    ],
)
def test_a_server_that_refuses_us_or_is_not_trusted_is_not_retried(project, server, changes, fix):
    governed(project, **server | changes)

    assert (fix in project.error(), project.waits) == (True, [])


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"files": "broken.rego"}, "it does not compile (broken.rego:3: var x is unsafe"),
        ({"files": "absent"}, "does not exist; fix the policy's `files`"),
        ({"files": "broken.rego", "binary": "bin/opa"}, "install Open Policy Agent"),
        ({"files": "broken.rego", "binary": "false"}, "see that `binary` is OPA"),
    ],
)
def test_a_binary_that_cannot_work_says_how_to_fix_it_and_is_not_retried(project, opa, options, fix):
    project.write("broken.rego", "package patternops\n\ndeny contains x if x > 1\n")
    governed(project, **options)

    error = project.error()

    assert (fix in error, project.waits) == (True, []), error


def test_a_policy_that_never_ends_is_stopped_and_retried(project, opa):
    loops = "; ".join(f"some {name} in numbers.range(1, 9999)" for name in "abc")
    project.write("slow.rego", f'package patternops\n\ndeny contains "no" if {{ {loops}; a + b + c < 0 }}\n')
    governed(project, files="slow.rego", timeout="0.2s")

    assert ("did not answer in time" in project.error(), project.waits) == (True, [2, 4])


def test_rego_does_not_see_the_mask_key(project, opa):
    governed(project, files="env.rego")
    project.write(
        "env.rego",
        'package patternops\n\ndeny contains name if { some name in ["PATH", "PATTERNOPS_MASK_KEY"]; opa.runtime().env[name] }\n',
    )

    assert project.error() == "the policy `opa` denies this: PATH"


def test_a_server_that_is_away_is_retried_and_the_run_done_again_commits_once_it_is_back(project):
    port = free_port()
    project.write("rules.rego", RULES)
    governed(project, url=f"http://127.0.0.1:{port}")
    assert ("cannot be reached" in project.error(run_id="r"), project.waits) == (True, [2, 4])

    with serving(project.root, port, "rules.rego"):
        assert project.complete(run_id="r")["s"].version == 1


def test_doctor_wants_a_clear_answer(project, either):
    governed(project, **either)
    assert (health(project).state, "`patternops.deny` answers" in health(project).detail) == ("ok", True)

    governed(project, rule="patternop.deny", **either)
    assert (health(project).state, "is undefined" in health(project).detail) == ("failed", True)


def test_the_example_passes_its_own_tests_and_reads_only_keys_that_the_input_has(opa, tmp_path):
    (tmp_path / "input.json").write_text(json.dumps(Facts.model_json_schema()))
    policies = EXAMPLES / "policies"

    for arguments in (
        ["test", "--fail-on-empty", policies],
        ["check", "--strict", "--schema", tmp_path / "input.json", policies / "patternops.rego"],
    ):
        done = subprocess.run([opa, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_example_policy_governs_the_example_pipelines(opa, project, monkeypatch):
    shutil.copytree(EXAMPLES, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "out"))
    monkeypatch.setenv("PATTERNOPS_PROFILE", "governed")
    project.complete("payments")

    project.pipeline("s: {transform: select 'a' as email}")

    assert project.error().endswith("`email` needs a mask or a class")
