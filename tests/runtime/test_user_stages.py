from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from patternops_core import TerminalError
from patternops_core.testing import try_stage
from tests.support.project import Project, hashed


def test_output_is_typed_checked_and_masked_like_any_other(project):
    project.code("""
        def people(context):
            return [{"ID": 1, "email": "a@example.com"}, {"ID": "two", "email": "b"}, {"ID": 3}]
    """)
    project.pipeline("s: {use: people, columns: {id: integer, email: {type: text, mask: hash}}}")

    project.complete()

    assert project.rows("from p.s") == [(1, hashed("a@example.com")), (3, None)]
    assert project.rows("select id, email, _reasons from p.s__quarantine") == [
        ("two", hashed("b"), ["id.type"])
    ]


def test_the_context_gives_inputs_typed_options_parameters_and_earlier_notes(project):
    project.code("""
        from decimal import Decimal

        def first(context):
            context.note("mark", {"n": 1})
            return [{"n": 1}]

        def second(context, rate: Decimal, codes: list[str], times=1):
            assert (rate, codes, times) == (Decimal("1.10"), ["NO", "007"], 2)
            assert context.notes == {"a": {"mark": {"n": 1}}, "b": {}}
            assert (context.parameters, context.window.start.day) == ({"limit": 5}, 9)
            for _ in range(times):
                yield from context.inputs["b"].batches()
    """)
    project.pipeline(
        """
        unrelated: {use: first}
        a: {use: first}
        b: {transform: "select unnest(range(250000)) as n from a"}
        s: {use: second, inputs: [b], with: {rate: 1.10, codes: [NO, 007], times: 2}}
        """,
        header="parameters: {limit: {type: integer, default: 5}}",
    )

    assert project.complete(window="2024-01-09")["s"].rows_written == 500_000


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("yield None", "gave nothing"),
        ("return {'a': [1]}", "gave a dict"),
        ("return []", "declare the stage's `columns`"),
        ("return 1 / 0", "`own` raised ZeroDivisionError at own_stages.py:3: division by zero"),
        ("raise SystemExit(3)", "raised SystemExit"),
        ("yield [{'a': 1}]; yield [{'a': 1.5}]", "changed from int64 to double"),
        ("yield [{'a': 1}]; yield [{'b': 1}]", "`b` is not in the stage's first batch"),
        ("yield [{'a': 1}]; raise KeyError('late')", "raised KeyError"),
        ("context.note('big', 'x' * 5000)", "over the limit"),
        ("context.note('odd', object())", "not JSON"),
    ],
)
def test_a_function_that_goes_wrong_fails_at_once_and_commits_nothing(project, body, expected):
    project.code(f"import sys\ndef own(context):\n    {body}\n")
    project.pipeline("s: {use: own}")

    assert expected in project.error()
    assert project.waits == []
    assert not list(project.root.rglob("*.parquet"))


def test_no_rows_is_an_empty_dataset(project):
    project.code("def nothing(context): return []")
    project.pipeline("s: {use: nothing, columns: {n: integer}}\nt: {transform: select count(n) as n from s}")

    project.complete()

    assert project.column("from p.t") == [0]


def test_validate_checks_options_against_the_signature(project):
    project.code("def own(context, rows: int, seed: int = 0): ...")
    project.pipeline("s: {use: own, with: {sede: 1, seed: many}}")

    messages = [each["message"] for each in project.json("validate", status=2)["problems"]]

    assert len(messages) == 3
    for expected in ("`rows` is missing", "did you mean `seed`", "`seed` is wrong"):
        assert any(expected in message for message in messages)


def test_two_projects_may_use_one_module_name(tmp_path):
    for number in (1, 2):
        project = Project(tmp_path / str(number))
        project.code(f"def own(context): return [{{'n': {number}}}]")
        project.pipeline("s: {use: own}")
        project.complete()
        assert project.column("from p.s") == [number]


def test_a_stage_can_be_tried_alone():
    def scaled(context, factor: Decimal):
        context.note("from", context.window.start.isoformat())
        yield from ({"n": row["n"] * factor} for row in context.inputs["numbers"].table().to_pylist())

    outcome = try_stage(
        scaled,
        inputs={"numbers": pa.table({"n": [2]})},
        options={"factor": "1.5"},
        now=datetime(2024, 5, 2, tzinfo=UTC),
    )

    assert outcome.rows == [{"n": Decimal("3.0")}]
    assert outcome.notes == {"from": "2024-05-01T00:00:00+00:00"}
    with pytest.raises(TerminalError, match="`factor` is missing"):
        try_stage(scaled)


def test_pages_of_dicts_need_not_agree_on_a_declared_columns_digits(project):
    project.code("""
        from decimal import Decimal

        def pages(context):
            yield [{"price": Decimal("1.5")}]
            yield [{"price": Decimal("1234.567")}, {"price": 2}]
    """)
    project.pipeline("s: {use: pages, columns: {price: 'decimal(9,3)'}}")

    project.complete()

    assert project.column("from p.s") == [Decimal("1.5"), Decimal("1234.567"), 2]


def test_a_secret_option_reaches_no_log_note_or_long_error(project):
    project.code(
        """
        def own(context, token: str, how: str):
            context.log.info("using %s", token)
            if how == "raise":
                raise ValueError("x" * 1930 + token * 9)
            context.note("token", token)
            return [{"n": 1}]
        """,
        "profiles: {dev: {with: {own: {token: '${env:TOKEN}'}}}}",
    )
    project.pipeline("a: {use: own, with: {how: raise}}\nb: {use: own, with: {how: note}}")

    done = project.cli("run", ".", status=1, TOKEN="marked-token-0123456789")

    assert "using ${env:TOKEN}" in done.stderr
    assert "a note holds a secret" in done.stderr
    assert "marked" not in done.stderr
    assert project.files_holding(["marked"]) == []
