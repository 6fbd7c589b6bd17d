import pytest

from patternops_core.compiler.project import compile_file
from patternops_core.definition.problems import DefinitionError, UsageError
from tests.support.project import hashed

TWO = """
default: dev
profiles:
  dev:
  prod: {home: kept}
  later: {engine: {type: abacus, beads: 40}}
"""


@pytest.fixture(autouse=True)
def pipeline(project):
    return project.pipeline("s: {transform: select 'a' as a, columns: {a: {type: text, mask: hash}}}")


def test_the_flag_beats_the_variable_and_that_beats_the_default(project, pipeline, monkeypatch):
    project.write("patternops.yaml", TWO)
    assert compile_file(pipeline).environment.profile == "dev"
    monkeypatch.setenv("PATTERNOPS_PROFILE", "prod")
    assert compile_file(pipeline).environment.profile == "prod"
    assert compile_file(pipeline, "dev").environment.profile == "dev"
    with pytest.raises(UsageError, match="did you mean `prod`"):
        compile_file(pipeline, "prd")
    with pytest.raises(DefinitionError, match="`abacus` is not supported by any installed package"):
        compile_file(pipeline, "later")


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("{connections: {a: {type: files}}}", "`path` is missing"),
        ("{connections: {a: {type: files, path: x, pth: y}}}", "did you mean `path`"),
        ("{connections: {a: {type: files, path: 'hdfs://b'}}}", "not supported"),
        ("{connections: {a: {type: files, path: 's3://me:hunter2@b/x'}}}", "like `s3://bucket/prefix`"),
        ("{store: {type: delta, path: 's3://b', s3: {endpoint: 'http://me:hunter2@h'}}}", "with no keys"),
        ("{store: {type: delta, path: 's3://b', s3: {secret: hunter2}}}", "did you mean `secret_key`"),
        ("{store: {type: delta, path: 's3://b/my path'}}", "keep the store's path to letters"),
        ("{home: 's3://b'}", "not supported"),
        (
            "{connections: {a: {type: files, path: x, max_concurrent: 0}}}",
            "`max_concurrent` is at least 1",
        ),
        ("{connections: {a: {type: files, path: '${vault:x}'}}}", "a reference is"),
        ("{engine: {type: duckdb, memory_limit: lots}}", "write a size"),
        ("{state: {url: 'mysql://u:hunter2@host/db'}}", "SQLite or PostgreSQL"),
        ("{mask_key: hunter2}", "keep the key out of this file"),
        ("{with: {nope: {a: b}}}", "unknown stage `nope`"),
    ],
)
def test_a_bad_profile_is_reported_in_its_own_file_without_its_values(project, pipeline, profile, expected):
    project.write("patternops.yaml", f"profiles:\n  dev: {profile}\n")

    with pytest.raises(DefinitionError) as caught:
        compile_file(pipeline)

    assert len(caught.value.problems) == 1
    assert "patternops.yaml:2:" in str(caught.value)
    assert expected in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_production_refuses_the_default_home_the_generated_key_and_an_unstated_limit(project, monkeypatch):
    monkeypatch.delenv("PATTERNOPS_MASK_KEY")
    project.write("patternops.yaml", "profiles: {prod: {production: true}}")
    assert "set `home`" in project.problems()[0]

    project.write("patternops.yaml", "profiles: {prod: {production: true, home: kept}}")
    limit, key = project.problems()

    assert "stated limit" in limit
    assert "mask key" in key


def test_references_are_resolved_when_a_stage_runs_and_not_before(project, monkeypatch):
    project.write("key.txt", "from-a-file\n")
    project.write(
        "patternops.yaml",
        "profiles: {dev: {mask_key: '${file:key.txt}', engine: {type: duckdb, threads: '${env:THREADS}'}}}",
    )
    assert "from-a-file" not in project.plan().model_dump_json()
    assert "set the environment variable THREADS" in project.error()

    monkeypatch.setenv("THREADS", "1")
    project.complete()

    assert project.column("select a from p.s") == [hashed("a", "from-a-file")]


def test_a_generated_key_is_private_and_kept(project, monkeypatch):
    monkeypatch.delenv("PATTERNOPS_MASK_KEY")
    project.complete()
    first = project.column("select a from p.s")
    project.complete()

    assert project.column("select a from p.s") == first
    assert (project.root / ".patternops/mask.key").stat().st_mode & 0o777 == 0o600


def test_home_store_and_state_can_each_be_moved(project, tmp_path, monkeypatch):
    odd = "a b%[é]*#'"
    project.write(
        "patternops.yaml",
        f'profiles: {{dev: {{home: unused, store: {{type: delta, path: "{odd}"}}, state: {{url: "sqlite:///runs.db"}}}}}}',
    )
    monkeypatch.setenv("PATTERNOPS_HOME", str(tmp_path / "home"))

    project.complete()

    assert project.column("select count(*) from p.s") == [1]
    assert {path.name for path in project.root.iterdir()} == {"p.yaml", "patternops.yaml", odd, "runs.db"}
