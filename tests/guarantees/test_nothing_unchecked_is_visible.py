import pytest

from patternops_core.definition.problems import UsageError

STAGES = """
    s: {acquire: {object: a.csv}, checks: {positive: id > 0}}
    out: {publish: {dataset: s, object: out.csv}}
"""


def test_a_rejected_batch_changes_nothing_and_its_rows_last_until_the_next_commit(project):
    project.pipeline(STAGES)
    project.write("a.csv", "id\n1\n2\n-1\n")
    project.complete()

    for bad in ("-2\n-3", "-4\n-5"):
        project.write("a.csv", f"id\n9\n{bad}\n")
        assert "2 of 3 rows were quarantined (positive: 2), over the limit of 50%" in project.error()
        assert project.column("from p.s") == [1, 2]
        assert project.column("select id from p.s__quarantine") == ["-1", *bad.split()]
    assert (project.root / "out.csv").read_text() == "id\n1\n2\n"

    project.write("a.csv", "id\n7\n")
    project.complete()
    assert project.column("select id from p.s__quarantine") == ["-1"]


def test_a_first_batch_that_is_rejected_leaves_no_dataset_to_read_and_fixes_no_type(project):
    project.pipeline(STAGES)
    project.write("a.csv", "id\n-1\n")
    project.error()

    with pytest.raises(UsageError, match="no data yet"):
        project.rows("from p.s")
    assert "no data yet" in project.error("out", stages=["out"])

    project.write("a.csv", "id\n1.5\n")
    assert project.complete()["s"].rows_written == 1
