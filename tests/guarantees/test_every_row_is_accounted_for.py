from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.project import Project

STAGE = """
    s:
      acquire: {object: a.csv}
      columns:
        n: {type: integer, min: 0, unique: true}
        email: {type: text, required: true, mask: hash}
      checks: {small: {expect: n < 8, nulls: pass}}
"""
rests = st.sampled_from(["x,a", "-1,a", "1,", "1", '"1\n2",a', "1,a,surplus", "2,a,"]) | st.integers(
    0, 9
).map("{},a".format)


@settings(max_examples=25)
@given(rests=st.lists(rests, max_size=12))
def test_every_row_is_accounted_for(tmp_path_factory, rests):
    project = Project(tmp_path_factory.mktemp("rows"))
    lines = ["id,n,email", *(f"{number},{rest}" for number, rest in enumerate(rests))]
    project.write("a.csv", "\n".join(lines) + "\n")
    project.pipeline(STAGE)

    result = project.run().stages["s"]

    assert (
        result.rows_read == len(rests) == result.rows_written + result.rows_quarantined + result.rows_skipped
    )
    held = project.column("select _source from p.s__quarantine")
    assert len(held) == result.rows_quarantined
    if result.status == "completed":
        starts = [1 + "\n".join(lines[:n]).count("\n") + 1 for n in range(1, len(lines))]
        assert sorted([*project.column("select _source from p.s"), *held]) == sorted(
            f"a.csv:{n}" for n in starts
        )
    else:
        assert (result.rows_written, result.rows_quarantined * 2 > len(rests)) == (0, True)
