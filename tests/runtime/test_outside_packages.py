"""A package that knows only the contracts adds a connection and a stage, by entry points."""

import textwrap

import pytest

PACKAGE = """
    import pyarrow as pa

    from patternops_core.contracts.provider import Provider
    from patternops_core.definition.model import Model

    class Options(Model):
        upto: int

    class Counter:
        name, columns = "counter", [("n", pa.int64())]

        def __init__(self, options, site):
            self.upto = options.upto

        def parts(self, reading):
            return [self]

        def read(self, wanted, warn):
            rows = self.upto
            yield pa.record_batch({"0": range(rows), "_source": ["counter"] * rows, "_malformed": [False] * rows})

        def check(self):
            return f"counts to {self.upto}"

    COUNTER = Provider(
        kind="connection", name="counter", summary="", factory="outside:Counter", options=Options, verbs=("acquire",)
    )
    HEAVY = Provider(
        kind="engine", name="heavy", summary="", factory="", requires=("not_installed",),
        install="pip install 'outside[heavy]'",
    )

    def doubled(context):
        return [{"n": row["n"] * 2} for row in context.inputs["s"].table().to_pylist()]
"""
ENTRY_POINTS = """
[patternops.providers]
connection.counter = outside:COUNTER
engine.heavy = outside:HEAVY
[patternops.stages]
doubled = outside:doubled
"""


@pytest.fixture
def installed(tmp_path, project):
    site = tmp_path / "site"
    (site / "outside-1.0.dist-info").mkdir(parents=True)
    (site / "outside-1.0.dist-info/METADATA").write_text("Name: outside\nVersion: 1.0\n")
    (site / "outside-1.0.dist-info/entry_points.txt").write_text(ENTRY_POINTS)
    (site / "outside.py").write_text(textwrap.dedent(PACKAGE))
    project.write(
        "patternops.yaml",
        "default: a\nprofiles:\n  a: {connections: {c: {type: counter, upto: 3}}}\n  b: {engine: heavy}",
    )
    return {"PYTHONPATH": str(site)}


def test_they_are_found_used_and_health_checked(project, installed):
    project.pipeline("s: {acquire: {from: c, object: all}}\nt: {use: doubled, inputs: [s]}")

    project.cli("run", ".", **installed)

    assert project.json("query", "from p.t", **installed) == [{"n": 0}, {"n": 2}, {"n": 4}]
    assert "counts to 3" in project.cli("doctor", **installed).stdout


def test_what_a_provider_does_not_declare_is_refused_and_a_missing_extra_is_named(project, installed):
    project.pipeline("s: {transform: select 1}\nt: {publish: {dataset: s, to: c, object: all}}")

    assert "a `counter` connection cannot publish" in project.cli("validate", status=2, **installed).stderr
    assert (
        "run: pip install 'outside[heavy]'"
        in project.cli("validate", "--profile", "b", status=2, **installed).stderr
    )
