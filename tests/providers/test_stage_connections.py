"""What governs a `use` stage that has a connection, shown with a folder."""

import pytest

from patternops_core.testing import try_stage

CODE = """
    def send(context):
        folder = context.connection
        folder.write(f"in/{context.run_id}", b"")
        folder.write("sent.txt", str([each.table().to_pylist() for each in context.inputs.values()]))
        context.note("calls", len(folder.list("in/*")))

    def leave(context):
        context.connection.write("../x.txt", "")

    def told(context):
        return [context.notes["s"]]
"""
PROFILES = """
    default: a
    profiles:
      a: {connections: {out: {type: files, path: out}, safe: {type: files, path: safe, cleared: [pii]}}}
      b: {connections: {out: {type: files, path: out}, safe: {type: files, path: other, cleared: [pii]}}}
      z:
        shared_disk: true
        connections: {out: {type: files, path: out, max_concurrent: 1}}
        zones: {near: {capacity: 9}, far: {capacity: 2, reaches: [out]}}
"""
PEOPLE = "people: {acquire: {object: in.csv}, columns: {name: {type: text, class: pii}}}\n"


@pytest.fixture(autouse=True)
def _code(project):
    project.code(CODE, PROFILES)
    project.write("in.csv", "name\nAnn\n")


def test_a_stage_that_returns_nothing_runs_every_time_and_never_for_a_plan_or_a_deferred_run(project):
    project.pipeline(PEOPLE + "s: {use: send, connection: safe, inputs: people}\nt: {use: told, after: s}")
    project.pipeline("s: {use: send, connection: out}", name="q")

    project.complete()
    second = project.complete()
    assert (second["people"].reused, second["s"].reused, project.column("select calls from p.t")) == (
        True,
        False,
        [2],
    )
    assert "Ann" in (project.root / "safe/sent.txt").read_text()
    assert "safe: whatever `send` sent" in project.cli("erase", "--column", "name", "--value", "Ann").stdout

    assert "which was not opened" in project.cli("plan").stdout
    deferred = ("--profile", "b", "--defer", "a", "--stage", "s")
    assert "only this profile's own datasets" in project.cli("run", "p.yaml", *deferred, status=1).stderr
    assert "has the same `out`" in project.cli("run", "q.yaml", *deferred, status=1).stderr
    assert [each for each in ("out", "other") if (project.root / each).exists()] == []


def test_a_class_that_only_the_stored_rows_show_is_denied_before_the_function_runs(project):
    project.write("mail.csv", "contact\nann@example.com\nbo@example.com\n")
    project.pipeline("found: {acquire: {object: mail.csv}}\ns: {use: send, connection: out, inputs: found}")

    result = project.run().stages["s"]

    assert (result.error_kind, "not cleared for `pii`" in result.error) == ("denial", True)
    assert not (project.root / "out").exists()


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        (PEOPLE + "s: {use: send, connection: out, inputs: people}", "could send all of p.people"),
        ("s: {use: send, connection: ou}", "did you mean `out`"),
        ("s: {transform: select 1, connection: out}", "only a `use` stage takes `connection`"),
        ("s: {use: send, connection: out, tests: {one: {expect: []}}}", "would act on the real `out`"),
    ],
)
def test_validation_refuses(project, stages, expected):
    project.pipeline(stages)

    assert [expected in each for each in project.problems()] == [True]


def test_it_is_placed_where_the_connection_is_reached_and_takes_its_slot(project, monkeypatch):
    monkeypatch.setenv("PATTERNOPS_PROFILE", "z")
    project.pipeline("s: {use: send, connection: out}")

    stage = project.plan().stages["s"]

    assert (stage.placement.zone.name, stage.pool.slots) == ("far", 1)


def test_mistakes_in_the_function_name_the_fix(project):
    project.pipeline(
        """
        unconnected: {use: send}
        outside: {use: leave, connection: out}
        declared: {use: send, connection: out, columns: {n: integer}}
        read: {use: send, connection: out}
        reader: {transform: from read}
    """,
        header="policy: {on_failure: continue}",
    )

    errors = {name: each.error for name, each in project.run().stages.items()}

    assert "name one of the profile's as its `connection`" in errors["unconnected"]
    assert ("leads out of it" in errors["outside"], (project.root / "x.txt").exists()) == (True, False)
    assert "gave nothing, but its dataset has columns" in errors["declared"]
    assert "gave nothing, but another reads it" in errors["read"]


def test_try_stage_takes_a_stand_in():
    sent = []

    outcome = try_stage(lambda context: context.connection.append(1), connection=sent)

    assert (sent, outcome.rows) == ([1], [])
