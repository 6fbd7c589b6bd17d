"""Green means right: a lost or truncated file of the store is named, and never costs rows in silence."""

import json
import shutil
from datetime import timedelta
from itertools import cycle

import pytest
from deltalake import DeltaTable

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.problems import UsageError
from patternops_core.providers.delta import layout, table
from patternops_core.services.data.maintenance import maintain
from patternops_core.services.project.definitions import open_project
from patternops_core.services.setup.doctor import diagnose
from tests.support.project import Project

STAGES = """
    s:
      acquire: {object: "*.csv", incremental: files}
      columns: {id: {type: integer, max: 50}, name: text}
      write: {mode: merge, key: id}
    t: {transform: select count(*) as n from s}
"""
BATCHES = ["1,secret-a\n2,secret-b\n3,secret-c\n99,secret-x\n", "1,secret-d\n", "4,secret-e\n"]
ROWS = [(1, "secret-d"), (2, "secret-b"), (3, "secret-c"), (4, "secret-e")]
FILES = {
    "data": "part-",
    "quarantine": "-held",
    "state": "-files",
    "manifest": "manifests/",
    "entry": "_delta_log/0",
}
HARMS = {
    "half": lambda whole: whole[: len(whole) // 2],
    "empty": lambda whole: b"",
    "gone": lambda whole: None,
}


class Dataset:
    """The files of `p.s`, on a disk or in a bucket."""

    def __init__(self, project, bucket=None):
        self.project, self.bucket = project, bucket
        self.folder = project.root / ".patternops/store/p/s"
        self.place = f"s3://{bucket.name}/store/p/s" if bucket else str(self.folder)

    def names(self, part=""):
        if self.bucket:
            names = [key.removeprefix("store/p/s/") for key in self.bucket.keys("store/p/s/")]
        else:
            names = [str(each.relative_to(self.folder)) for each in self.folder.rglob("*") if each.is_file()]
        return sorted((name for name in names if part in name), key=lambda name: (len(name), name))

    def get(self, name):
        return self.bucket.get(f"store/p/s/{name}") if self.bucket else (self.folder / name).read_bytes()

    def put(self, name, content):
        if self.bucket and content is None:
            self.bucket.client.delete_object(Bucket=self.bucket.name, Key=f"store/p/s/{name}")
        elif self.bucket:
            self.bucket.put(f"store/p/s/{name}", content)
        elif content is None:
            (self.folder / name).unlink()
        else:
            (self.folder / name).write_bytes(content)

    def harm(self, name, how):
        """Gives what the file held."""
        self.put(name, how(whole := self.get(name)))
        return whole

    def failures(self):
        return [each.detail for each in diagnose(self.project.root, None) if each.state == "failed"]

    def refusal(self, sql="from p.s"):
        with pytest.raises((TerminalError, UsageError)) as caught:
            self.project.rows(sql)
        return str(caught.value)

    def assert_named(self, name, *messages):
        for message in messages:
            assert f"p.s is damaged: {self.place}/{name} " in message
            assert "secret" not in message


@pytest.fixture(autouse=True)
def quick_doctor(monkeypatch):
    """Skips the providers' health checks, which import every orchestrator."""
    monkeypatch.setattr("patternops_core.services.setup.doctor._provider", lambda *_: "")


def loaded(project):
    project.pipeline(STAGES)
    for number, rows in enumerate(BATCHES):
        project.write(f"{number}.csv", f"id,name\n{rows}")
        project.complete(run_id=f"r{number}")
    return project


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = loaded(Project(tmp_path_factory.mktemp("damage") / "project"))
    return project, shutil.copytree(project.root, project.root.with_name("backup"))


@pytest.fixture
def disk(original):
    project, backup = original
    shutil.rmtree(project.root)
    shutil.copytree(backup, project.root)
    return Dataset(project)


@pytest.fixture
def in_s3(project, bucket):
    bucket.as_store(project)
    return Dataset(loaded(project), bucket)


def check_named_everywhere(dataset, kind, harm):
    """Leaves the file restored."""
    project, name = dataset.project, dataset.names(FILES[kind])[-1]
    whole = dataset.harm(name, HARMS[harm])

    (failure,) = dataset.failures()
    dataset.assert_named(name, failure)
    assert f"restore it from a backup, or start the dataset anew: move {dataset.place} out of" in failure
    if kind != "state":
        assert dataset.refusal("from p.s__quarantine" if kind == "quarantine" else "from p.s") == failure
    if kind != "quarantine":
        project.write("9.csv", "id,name\n5,secret-f\n")
        assert project.error() == failure
    if kind not in ("quarantine", "state"):
        with pytest.raises(TerminalError) as caught:
            list(maintain(open_project(project.root, None), timedelta(0)))
        assert str(caught.value) == failure
    dataset.put(name, whole)


def check_whole_again(dataset):
    dataset.project.write("9.csv", "id,name\n5,secret-f\n")
    dataset.project.complete()
    assert dataset.project.rows("select id, name from p.s order by id") == [*ROWS, (5, "secret-f")]
    assert dataset.project.column("from p.t") == [5]
    assert dataset.failures() == []


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_is_named_until_it_is_restored(disk, kind, harm):
    check_named_everywhere(disk, kind, harm)
    check_whole_again(disk)


@pytest.mark.s3
def test_a_damaged_object_is_named_until_it_is_restored(in_s3):
    # The disk has every pair. Here each kind of file, and each harm, shows how the bucket reports it.
    for kind, harm in [*zip(FILES, cycle(HARMS)), ("data", "gone"), ("entry", "gone"), ("manifest", "empty")]:
        check_named_everywhere(in_s3, kind, harm)
    check_whole_again(in_s3)


def test_the_dataset_starts_anew_once_its_folder_is_moved_away(disk, tmp_path):
    disk.harm(disk.names("manifests/")[-1], HARMS["half"])
    for number in range(3):
        (disk.project.root / f"{number}.csv").unlink()
    disk.project.write("0.csv", "id,name\n" + "".join(f"{id_},{name}\n" for id_, name in ROWS))

    disk.folder.rename(tmp_path / "aside")

    check_whole_again(disk)
    disk.project.cli("maintain", "--keep", "0s")


def test_the_commands_fail_and_name_the_file(disk):
    name = disk.names("part-")[-1]
    disk.harm(name, HARMS["half"])

    for command in (["query", "from p.s"], ["maintain"]):
        disk.assert_named(name, " ".join(disk.project.cli(*command, status=1).stderr.split()))


@pytest.mark.parametrize("confirmed", [True, False], ids=["confirmed", "killed before confirming"])
def test_no_entry_can_be_cut_between_its_lines_unnoticed(disk, confirmed):
    if not confirmed:
        disk.put("_patternops/confirmed", None)
    for name in disk.names("_delta_log/0"):
        lines = (whole := disk.get(name)).splitlines(keepends=True)
        for kept in range(len(lines)):
            disk.put(name, b"".join(lines[:kept]))
            (failure,) = disk.failures()
            disk.assert_named(name, failure)
            try:
                assert disk.project.rows("select id, name from p.s order by id") == ROWS
            except TerminalError as error:
                disk.assert_named(name, str(error))
        disk.put(name, whole)


def test_a_lost_log_is_not_taken_for_a_new_dataset(disk):
    shutil.rmtree(disk.folder / "_delta_log")

    disk.assert_named(f"_delta_log/{0:020}.json", disk.project.error(), disk.failures()[0])


def test_an_append_does_not_count_rows_that_are_lost_but_a_full_refresh_replaces_them(project):
    project.pipeline("s: {transform: select 1 as id, write: append}")
    project.complete()
    dataset = Dataset(project)
    dataset.harm(name := dataset.names("part-")[0], HARMS["half"])

    dataset.assert_named(name, project.error())
    project.cli("run", ".", "--full-refresh")

    assert (project.column("select id from p.s"), dataset.failures()) == ([1], [])


@pytest.mark.parametrize("part", ["footer", "pages"])
def test_a_file_of_the_right_size_is_named_when_the_engine_cannot_read_it(disk, part):
    name = disk.names("part-")[-1]
    zeroed = {"footer": lambda b: b[:-60] + bytes(60), "pages": lambda b: b[:4] + b"\xff" * 90 + b[94:]}
    disk.harm(name, zeroed[part])
    disk.project.write("9.csv", "id,name\n4,secret-f\n")

    disk.assert_named(name, disk.refusal(), disk.project.error())
    assert len(disk.failures()) == (part == "footer")


def test_an_older_manifest_is_named(disk):
    disk.put(name := disk.names("manifests/")[0], None)
    store = open_project(disk.project.root, None).store

    with pytest.raises(TerminalError) as caught:
        store.at("p.s", int(name.split("/")[-1].removesuffix(".json")))

    disk.assert_named(name, *disk.failures(), str(caught.value))


def test_a_page_of_quarantine_batches_is_named_and_not_its_manifest(project, monkeypatch):
    monkeypatch.setattr(layout, "_PAGE", 1)
    dataset = Dataset(loaded(project))
    dataset.harm(name := dataset.names("pages/")[0], HARMS["half"])

    dataset.assert_named(name, dataset.refusal(), dataset.failures()[0])


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.s3)])
def test_a_damaged_checkpoint_of_the_log_can_be_deleted(project, monkeypatch, request, place):
    monkeypatch.setitem(table._CONFIGURATION, "delta.checkpointInterval", "4")
    dataset = request.getfixturevalue("in_s3") if place == "s3" else Dataset(loaded(project))
    name, hint = dataset.names(".checkpoint.")[-1], "_delta_log/_last_checkpoint"
    whole, rows = dataset.get(name), dataset.project.rows("from p.s order by all")

    for harm in HARMS.values():
        dataset.put(name, harm(whole))
        (failure,) = dataset.failures()
        dataset.assert_named(name, failure)
        try:  # From 1.8 on, deltalake can pass over a damaged checkpoint.
            assert dataset.project.rows("from p.s order by all") == rows
        except (TerminalError, UsageError):
            dataset.assert_named(name, dataset.refusal())
        assert f"{dataset.place}/{hint}, as the log's entries say the same" in failure

    dataset.put(hint, None)
    check_whole_again(dataset)


@pytest.mark.parametrize("name", ["_patternops/oldest", "_delta_log/_last_checkpoint"])
def test_a_damaged_hint_can_be_deleted(disk, name):
    disk.put(name, b"")

    (failure,) = disk.failures()

    disk.assert_named(name, failure)
    assert failure.endswith("; delete it")
    disk.put(name, None)
    check_whole_again(disk)


def test_maintenance_by_us_or_by_another_tool_is_not_damage(disk):
    DeltaTable(disk.folder).optimize.compact()
    assert disk.failures() == []
    check_whole_again(disk)

    list(maintain(open_project(disk.project.root, None), timedelta(0)))

    assert disk.failures() == []


def test_a_manifest_without_a_digest_of_its_files_is_checked_against_the_log(disk):
    name = disk.names("manifests/")[-1]
    disk.put(name, json.dumps(json.loads(disk.get(name)) | {"files_digest": None}).encode())
    assert disk.project.rows("select id, name from p.s order by id") == ROWS

    disk.harm(entry := disk.names("_delta_log/0")[-2], HARMS["empty"])

    disk.assert_named(entry, disk.refusal())


@pytest.mark.s3
def test_doctor_reads_only_the_end_of_a_large_data_file(project, bucket, s3_proxy):
    bucket.as_store(project, endpoint=s3_proxy.endpoint)
    project.pipeline("s: {transform: 'select md5(n::text) as h from (select unnest(range(60000)) as n)'}")
    project.complete()
    dataset, fetched = Dataset(project, bucket), []

    def measured(request):
        answer = request.forward()
        fetched.append(len(answer[2]) if "/part-" in request.path else 0)
        return answer

    s3_proxy.answer = measured

    assert dataset.failures() == []
    assert 0 < sum(fetched) < len(dataset.get(dataset.names("part-")[0])) / 10
