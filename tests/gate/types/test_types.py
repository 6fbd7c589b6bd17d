import random
from datetime import UTC, datetime

import pytest

from patternops_core.definition.types import parse_value
from patternops_core.gate.types import inference
from tests.support.project import Project

FORMATS = {
    "integer": (["1", " -7 ", "+3", "007", "2.0", "9223372036854775807"], ["1.5", "0x10", "1e3", "1_000", "9223372036854775808", "\u0661"]),
    "decimal(4,2)": (["1", "-.5", "99.99", "1.500", "1.5e1", "1e-2"], ["1.005", "100", ".", "1e-3", "NaN", "1,5"]),
    "float": (["0.1", "-1e-5", "3"], ["inf", "nan", "1e999", "0x1p3", "1_0"]),
    "boolean": (["true", "NO", "y", "0"], ["2", "on", "maybe"]),
    "date": (["2024-02-29", "0001-01-01"], ["2023-02-29", "01/02/24", "2024-01-01 10:00", "infinity", "0000-01-01"]),
    "time": (["08:00", "23:59:59.999999"], ["24:00:00", "8", "08:00:00.1234567", "08:00+02"]),
    "datetime": (["2024-01-01", "2024-01-01T08:00", "2024-01-01 08:00:00.1200000"], ["2024-01-01T08:00Z", "epoch"]),
    "timestamp": (
        ["2024-01-01", "2024-07-01 08:00", "2024-01-01T08:00Z", "2024-01-01 08:00:00 +0530", "2024-01-01T08:00:00.5-05:00", "2024-01-01 08:00 UTC", "2024-10-27 02:30", "2024-03-31 02:30"],
        ["2024-01-01T08:00+99", "2024-01-01 08:00 EST", "1700000000", "now"],
    ),
    "json": (["1", "[1]", "null"], ["{", "abc"]),
}  # fmt: skip


@pytest.mark.parametrize("type_", FORMATS)
def test_text_becomes_a_type_exactly_or_not_at_all_in_files_and_in_definitions_alike(project, type_):
    good, bad = FORMATS[type_]
    project.write("a.csv", "n;v\n" + "".join(f"{n};{text}\n" for n, text in enumerate([*good, " ", *bad])))
    project.pipeline(
        f"s: {{acquire: {{object: a.csv, read: {{timezone: Europe/Berlin}}}}, columns: {{v: '{type_}'}}}}",
        header="policy: {quarantine: {limit: 100%}}",
    )

    project.complete()

    expected = [parse_value(text, type_, "Europe/Berlin") for text in good]
    assert project.column("select v from p.s order by n") == [*expected, None]
    assert project.rows("select v, _reasons from p.s__quarantine") == [(text, ["v.type"]) for text in bad]
    for text in bad:
        with pytest.raises(ValueError, match="is not of type"):
            parse_value(text, type_)


def test_a_time_with_no_zone_is_utc_whatever_the_schedule_says(project):
    project.write("a.csv", "v\n2024-01-01 08:00\n")
    project.pipeline(
        "s: {acquire: {object: a.csv}, columns: {v: timestamp}}", header="schedule: {timezone: Asia/Tokyo}"
    )

    project.complete()

    assert project.column("select v from p.s") == [datetime(2024, 1, 1, 8, tzinfo=UTC)]


def test_undeclared_types_are_inferred_without_loss(project):
    columns = {
        "integer": ["1", "-20", ""],
        "decimal(18,2)": ["1", "-.5", "0.25"],
        "decimal(38,6)": ["1.000001", "2", ""],
        "decimal(38,20)": ["0.12345678901234567891", "1", ""],
        "float": ["1e-05", "0.30000000000000004", "2"],
        "boolean": ["true", "FALSE", ""],
        "date": ["2024-01-01", "", ""],
        "datetime": ["2024-01-01", "2024-01-01 08:00:00", ""],
        "timestamp": ["2024-01-01T08:00:00Z", "", ""],
    }
    texts = [["00742", "1", ""], ["+1", "1", ""], ["1" * 20, "1", ""], ["12e3", "1", ""], ["yes", "no", ""], ["2024-02-30", "", ""], ["2024-01-01", "2024-01-01T08:00Z", ""], ["", "", ""]]  # fmt: skip
    table = [*columns.values(), *texts]
    rows = [[f"c{n}" for n in range(len(table))], *zip(*table, strict=True)]
    project.write("a.csv", "".join(",".join(row) + "\n" for row in rows))
    project.pipeline("s: {acquire: {object: a.csv}}")

    result = project.complete()["s"]

    assert [each.type for each in result.columns] == [*columns, *["text"] * len(texts)]
    assert result.rows_written == 3


def test_an_inferred_type_only_widens_once_a_value_has_been_seen(project):
    project.pipeline("s: {acquire: {object: a.csv}, checks: {ordered: {expect: late > n, nulls: pass}}}")
    project.write("a.csv", "n,late\n1,\n")
    project.complete()

    project.write("a.csv", "n,late\n2,5\n3,5\n2.5,6\n01,6\n")
    project.complete()

    assert project.rows("from p.s") == [(2, 5), (3, 5), (2.5, 6)]
    assert project.rows("select n, _reasons from p.s__quarantine") == [("01", ["n.type"])]


def test_a_lone_fraction_of_three_digits_is_not_taken_for_thousands(project):
    project.write("a.csv", "n\n2\n1.005\n3\n")
    project.pipeline("s: {acquire: {object: a.csv}, columns: {n: integer}}")

    project.complete()

    assert (project.column("from p.s"), project.column("select n from p.s__quarantine")) == (
        [2, 3],
        ["1.005"],
    )


def test_a_column_that_was_empty_so_far_can_still_take_a_type_under_append(project):
    project.pipeline(
        "s: {acquire: {object: a.csv}, write: append, checks: {ok: {expect: late > 0, nulls: pass}}}"
    )
    for rows in ("1,", "2,5", "3,"):
        project.write("a.csv", f"n,late\n{rows}\n")
        project.complete()

    assert project.rows("from p.s order by n") == [(1, None), (2, 5), (3, None)]


@pytest.mark.parametrize("mark", [".", ","])
def test_many_columns_are_typed_as_few_are_by_one_set_of_patterns(tmp_path, monkeypatch, mark):
    dice = random.Random(mark)
    cells = [
        "",
        " 7 ",
        "-12",
        "007",
        f"1{mark}5",
        f"0{mark}12345",
        "1e-05",
        "TRUE",
        "2026-01-31",
        "x",
        "9" * 20,
    ]
    cells += ["2026-01-31 08:00", "2026-01-31T08:00:00Z", "31.01.2026"]
    columns = [dice.choices(dice.sample(cells, dice.randint(1, 2)), k=4) for _ in range(30)]
    rows = [[f"c{at}" for at in range(30)], *zip(*columns, strict=True)]
    measures, calls = inference._measures, []
    monkeypatch.setattr(inference, "_measures", lambda text: calls.append(text) or measures(text))

    def loaded(folder):
        project = Project(tmp_path / folder)
        project.write("a.csv", "".join(";".join(row) + "\n" for row in rows))
        read = f"{{decimal: '{mark}', header_row: 1, first_data_row: 2, footer_rows: 0}}"
        project.pipeline(f"s: {{acquire: {{object: a.csv, read: {read}}}}}")
        warnings = project.complete()["s"].warnings
        return warnings, project.rows("select typeof(columns(*)), columns(*) from p.s")

    stacked = loaded("stacked")
    assert len(calls) < 12
    monkeypatch.setattr(inference, "_FEW_COLUMNS", 30)
    assert loaded("apart") == stacked
