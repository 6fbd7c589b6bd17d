import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternops_core.contracts.errors import TransientError
from patternops_core.intake import slices
from patternops_core.services.setup.doctor import diagnose
from patternops_core.toolkit.formats.delimited import DelimitedFile
from tests.support.project import Project

STAGE = """
    s:
      acquire: {object: 'in/*.csv', incremental: files}
      columns: {id: {type: integer, unique: true}, email: {type: text, mask: hash}}
      checks: {ok: %s}
      policy: {retry: {max: 0}, quarantine: {limit: 100%%}}
"""


@pytest.fixture
def load(project, monkeypatch):
    """Four files, a slice each. Gives the names of those that are read; the third fails while `down` is set."""
    monkeypatch.setattr(slices, "SLICE_FILES", 1)
    project.pipeline(STAGE % "id > 0")
    for name, ids in {"a": (1, 2), "b": (-3, "x"), "c": (5, 6), "d": (2, 8)}.items():
        project.write(
            f"in/{name}.csv", "id,email\n" + "".join(f"{id_},{name}@private.example\n" for id_ in ids)
        )
    read = DelimitedFile.read

    class Load:
        files, down = set(), True

    def watched(self, wanted, warn):
        if Load.down and self.name == "in/c.csv":
            raise TransientError("the share went away")
        Load.files.add(self.name[3])
        return read(self, wanted, warn)

    monkeypatch.setattr(DelimitedFile, "read", watched)
    assert project.error() == "the share went away"
    Load.files, Load.down = set(), False
    return Load


def test_a_load_goes_on_from_its_checkpoints_which_show_nothing_and_leak_nothing(project, load):
    assert len(list(project.root.rglob("checkpoints/*.parquet"))) == 2
    assert "no datasets" in project.cli("query", "from p.s", status=2).stderr
    assert project.files_holding(["private.example"], inputs=[f"{name}.csv" for name in "abcd"]) == []

    result = project.complete()["s"]

    assert load.files == {"c", "d"}
    assert (result.rows_read, result.rows_written, result.rows_quarantined) == (8, 4, 4)
    assert project.column("select id from p.s order by 1") == [1, 5, 6, 8]
    assert project.rows("select id, _reasons from p.s__quarantine order by 1") == [
        ("-3", ["ok"]),
        ("2", ["id.unique"]),
        ("2", ["id.unique"]),
        ("x", ["id.type"]),
    ]
    assert list(project.root.rglob("checkpoints/*")) == []
    assert project.complete()["s"].rows_read == 0


@pytest.mark.parametrize("suffix", ["parquet", "json"])
def test_a_damaged_checkpoint_is_named_by_doctor_and_staged_again(project, load, suffix):
    file = min(project.root.rglob(f"checkpoints/*.{suffix}"))
    file.write_bytes(file.read_bytes()[:40])

    (finding,) = (each for each in diagnose(project.root, None) if each.state == "failed")
    assert f"{file} is truncated or corrupt; delete {file.parent}, and the next run" in finding.detail
    project.complete()

    assert load.files in ({"a", "c", "d"}, {"b", "c", "d"})
    assert project.column("select id from p.s order by 1") == [1, 5, 6, 8]


def test_a_changed_file_is_staged_again(project, load):
    project.write("in/a.csv", "id,email\n9,\n")

    project.complete()

    assert load.files == {"a", "c", "d"}
    assert project.column("select id from p.s order by 1") == [2, 5, 6, 8, 9]


@pytest.mark.parametrize("change", ["definition", "mask key"])
def test_checkpoints_count_only_under_the_terms_that_they_were_staged_by(project, load, monkeypatch, change):
    if change == "definition":
        project.pipeline(STAGE % "id > 1")
    else:
        monkeypatch.setenv("PATTERNOPS_MASK_KEY", "another-key-altogether")

    project.complete()

    assert load.files == set("abcd")


CELLS = {
    "n": ["1", "2", "", "007", "1.5"],
    "amount": ["1.000", "2", '"2,5"', "1.25", "x"],
    "day": ["2026-01-02", "01/02/2026", "13/02/2026", ""],
}


@settings(max_examples=12)
@given(st.lists(st.tuples(st.booleans(), *map(st.sampled_from, CELLS.values())), min_size=2, max_size=4))
def test_slices_give_what_one_scan_gives(tmp_path_factory, files):
    outcomes = []
    for size in (1, 1000):
        project = Project(tmp_path_factory.mktemp("slices"))
        project.pipeline(
            "s: {acquire: {object: '*.csv', incremental: files}, columns: {amount: 'decimal(8,3)', day: date}}",
            header="policy: {quarantine: {limit: 100%}}",
        )
        for number, (with_n, n, amount, day) in enumerate(files):
            project.write(
                f"{number}.csv",
                f"amount,day,n\n{amount},{day},{n}\n" if with_n else f"amount,day\n{amount},{day}\n",
            )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(slices, "SLICE_FILES", size)
            result = project.run(run_id="r").stages["s"]
        tables = [] if result.error else ["s", "s__quarantine"]
        rows = [project.records(f"select * from p.{table} order by all") for table in tables]
        outcomes.append(
            (result.error, [(each.name, each.type, each.settled) for each in result.columns], rows)
        )

    assert outcomes[0] == outcomes[1]


def test_slices_are_not_resumed_under_other_scrub_patterns(project, load):
    project.write("patternops.yaml", "profiles: {dev: {scrub: {patterns: {badge: 'B[0-9]+'}}}}")

    project.complete()

    assert load.files == set("abcd")
