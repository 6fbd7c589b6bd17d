"""A stage may outlast the temporary keys that it began with."""

import pytest

from patternops_core.providers.delta.store import DeltaStore
from patternops_core.services.project.definitions import open_project
from tests.support.s3 import Role, write_profile

pytestmark = pytest.mark.s3

APPEND = "s: {transform: select 1 as id, write: append}"


@pytest.fixture
def role(project, bucket, s3_proxy, tmp_path, monkeypatch):
    role = Role(bucket, s3_proxy, tmp_path, monkeypatch)
    write_profile(project, store=role.store)
    return role


def before_the_next_commit(monkeypatch, *actions):
    commit, waiting = DeltaStore.commit, list(actions)

    def delayed(*arguments):
        while waiting:
            waiting.pop(0)()
        commit(*arguments)

    monkeypatch.setattr(DeltaStore, "commit", delayed)


def test_a_stage_commits_after_its_first_keys_have_expired(project, role, monkeypatch):
    project.pipeline(f"{APPEND}\nt: {{transform: select count(*) as n from s}}")
    project.complete()
    before_the_next_commit(monkeypatch, role.rotate)

    project.complete()

    assert (project.column("select n from p.t"), role.refused, project.waits) == ([2], [], [])


def test_a_commit_with_new_keys_is_still_fenced(project, role, monkeypatch):
    project.pipeline(APPEND)
    project.complete(run_id="first")
    before_the_next_commit(monkeypatch, lambda: project.complete(run_id="rival"), role.rotate)

    result = project.complete(run_id="slow")["s"]

    assert sorted(project.column("select _run_id from p.s")) == ["first", "rival", "slow"]
    assert (result.version, result.total_rows, role.refused) == (3, 3, [])


def test_a_snapshot_is_read_after_the_keys_that_found_it_have_expired(project, role):
    project.pipeline(APPEND)
    project.complete()
    store = open_project(project.root, None).store
    snapshot = store.head("p.s")

    role.rotate()
    files = store.data_files(snapshot)
    project.complete()
    role.rotate()

    assert (len(files), store.data_files(snapshot), role.refused) == (1, files, [])
    with store.open_file(files[0]) as stream:
        assert stream.read(4) == b"PAR1"
