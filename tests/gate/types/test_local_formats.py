from datetime import UTC, date, datetime, time
from decimal import Decimal
from random import Random

import pytest

from patternops_core.toolkit.formats.delimited import DelimitedFile


def load(project, type_, *files, read="{}"):
    """Each file is the texts of one column."""
    for number, texts in enumerate(files):
        project.write(f"{number}.tsv", "n\tv\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)))
    project.pipeline(
        f"s: {{acquire: {{object: '*.tsv', read: {read}}}, columns: {{v: '{type_}'}}}}",
        header="policy: {quarantine: {limit: 100%}}",
    )


def outcome(project):
    project.complete()
    return project.column("select v from p.s order by _source[1], n"), project.column(
        "select v from p.s__quarantine"
    )


def decimals(*texts):
    return [Decimal(text) for text in texts]


AT = datetime(2024, 3, 14, 17, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    ("type_", "good", "values", "bad"),
    [
        ("decimal(12,2)", ["$1,234.50", "-$2", "(3.10)", "($4)", "5-", "\u22126", "1'000.5 USD", "1,23,456", "7.5", "1,000"],
         decimals("1234.5", "-2", "-3.1", "-4", "-5", "-6", "1000.5", "123456", "7.5", "1000"),
         ["1.005", "12,34.5", "5%", "50¢", "$", "3 kg", "(-5)", "1,5", "1 2"]),
        ("decimal(12,2)", ["1.234,50 €", "-0,75", "1\u00a0234,5", "1.000", "12"], decimals("1234.5", "-.75", "1234.5", "1000", "12"), ["1,005", "1.5"]),
        ("decimal(12,2)", ["0.5", "1.500"], decimals("0.5", "1.5"), ["1.005"]),
        ("integer", ["1,338", "12", "1,000"], [1338, 12, 1000], ["1.5"]),
        ("integer", ["1.338", "12", "1.000"], [1338, 12, 1000], ["1,5"]),
        ("integer", ["1200", "3.000"], [1200, 3], ["2.125"]),
        ("float", ["1,5e3", "0,125", "1,250"], [1500, 0.125, 1.25], ["n/a"]),
        ("date", ["14/3/2024", "01-02-2024", "2024/3/1", "20240301", "1st March 2024", "Thu, Mar 14, 2024", "14-SEP-2024", "2024-03-01", "14/03/2024 0:00"],
         [date(2024, 3, 14), date(2024, 2, 1), *[date(2024, 3, 1)] * 3, date(2024, 3, 14), date(2024, 9, 14), date(2024, 3, 1), date(2024, 3, 14)],
         ["30/02/2024", "14/03/24", "45365", "14/03/2024 10:00", "1 Foo 2024", "01/01/0000"]),
        ("date", ["3/14/2024", "1/2/2024", "1.2.2024"], [date(2024, 3, 14), date(2024, 1, 2), date(2024, 2, 1)], []),
        ("timestamp", ["3/14/2024 5:05 PM", "14.03.2024 18:05:00 +01:00", "Thu, 14 Mar 2024 17:05:00 GMT", "2024/03/14 17:05", "3/14/2024 12:05:00.5 am"],
         [*[AT] * 4, AT.replace(hour=0, microsecond=500000)], ["3/14/2024 13:05 PM", "3/14/2024 17:05 EST", "3/14/2024 5:05:00.1234567 PM"]),
        ("time", ["8:05", "12:00 AM", "5:30:01pm", "17:00"], [time(8, 5), time(0), time(17, 30, 1), time(17)], ["25:00"]),
    ],
)  # fmt: skip
def test_formats_are_inferred_from_the_column_and_its_type(project, type_, good, values, bad):
    load(project, type_, [*good, *bad])

    assert outcome(project) == (values, bad)


@pytest.mark.parametrize(
    ("type_", "texts", "read", "values"),
    [
        ("date", ["01/02/2024"], "{date_order: mdy}", [date(2024, 1, 2)]),
        ("date", ["13/02/2024", "02/13/2024", "03/02/2024"], "{date_order: dmy}", [date(2024, 2, 13), date(2024, 2, 3)]),
        ("float", ["1,234"], "{decimal: ','}", [1.234]),
        ("integer", ["5", "1.000"], "{decimal: '.'}", [5, 1]),
        ("decimal(10,2)", ["1.250 €", "900 €"], "{decimal: ','}", [1250, 900]),
        ("decimal(10,2)", ["1.250", "12.500"], "{decimal: '.'}", [1.25, 12.5]),
        ("float", ["1.250", "3.125", "900"], "{decimal: ','}", [1250, 3125, 900]),
        ("float", ["1,5", *["1.234"] * 30], "{decimal: '.'}", [1.234] * 30),
    ],
)  # fmt: skip
def test_what_can_be_read_two_ways_fails_until_an_option_resolves_it(project, type_, texts, read, values):
    load(project, type_, texts)
    error = project.error()
    assert "`v` in `0.tsv`" in error
    assert read[1:].partition(":")[0] in error
    assert not any(text in error for text in texts)

    load(project, type_, texts, read=read)
    assert outcome(project)[0] == values


def test_each_file_has_its_own_formats_and_one_that_does_not_tell_follows_if_they_agree(project):
    load(project, "date", ["13/01/2024", "01/02/2024"], ["03/04/2024"])
    assert outcome(project)[0] == [date(2024, 1, 13), date(2024, 2, 1), date(2024, 4, 3)]

    load(project, "float", ["1,5", "1.250"], ["1.5", "1.250"])
    assert outcome(project)[0] == [1.5, 1250, 1.5, 1.25]

    load(project, "float", ["1,5"], ["1.5"], ["1.250"])
    assert "`2.tsv`" in project.error()


@pytest.mark.parametrize(
    ("type_", "batches", "last"),
    [
        ("date", ["01/13/2024", "2024-01-01", "01/02/2024"], date(2024, 1, 2)),
        ("float", ["1,5", "1.250"], 1250),
        ("float", ["1,5", "1.5", "1,250"], 1250),
        ("float", ["1.5", "1,250"], 1250),
    ],
)
def test_a_batch_that_does_not_tell_is_read_as_earlier_ones_were(project, type_, batches, last):
    for text in batches:
        load(project, type_, [text])
        project.complete()

    assert project.column("select v from p.s") == [last]


@pytest.mark.parametrize("text", ["3/14/24", "45365"])
def test_a_date_with_no_century_is_quarantined_and_the_cause_named(project, text):
    load(project, "date", [text])

    result = project.complete()["s"]

    assert result.rows_quarantined == 1
    assert "four-digit years" in result.warnings[0]


def test_decimal_commas_in_one_column_cast_doubt_on_points_in_another(project):
    project.write("a.csv", "price;weight\n1,5;1.250\n")
    project.pipeline("s: {acquire: {object: a.csv}, columns: {price: float, weight: float}}")

    assert "`weight` in `a.csv` can be read two ways" in project.error()


def test_a_stated_decimal_comma_holds_for_undeclared_text_but_not_for_true_numbers(project):
    project.write("a.csv", "a;b;c\n1,5;1.250;1.250\n")
    project.write("b.jsonl", '{"a": 2.5, "b": "x", "c": 1.250}\n')
    project.pipeline("s: {acquire: {object: '[ab].*', read: {decimal: ','}}, columns: {c: float}}")

    project.complete()

    assert project.rows("from p.s order by a") == [(1.5, "1.250", 1250), (2.5, "x", 1.25)]


def test_only_acquired_text_is_read_leniently(project):
    project.write("a.jsonl", '{"n": 1.338}\n{"n": 2.000}\n')
    project.pipeline(
        """
        s: {acquire: {object: a.jsonl}, columns: {n: integer}}
        t: {transform: "select unnest(['1,338', '1']) as n", columns: {n: integer}}
        """
    )

    project.complete()

    assert project.column("select n from p.s union all select n from p.t") == [2, 1]


def test_seeded_amounts_come_back_exactly_in_every_style(project):
    random = Random(7)
    amounts = [
        Decimal(random.randrange(-(10 ** (size := random.randint(1, 11))), 10**size)) / 100
        for _ in range(300)
    ]
    styles = [",.", ".,", " ,", "'."]
    files = [[f"{each:,.2f}".translate(str.maketrans(",.", style)) for each in amounts] for style in styles]
    load(project, "decimal(12,2)", *files)

    assert outcome(project) == (amounts * len(styles), [])


@pytest.mark.parametrize(("last", "scans"), [("2.5", 1), ("oops", 1), ("$2.50", 4)])
def test_a_clean_file_is_scanned_once(project, monkeypatch, last, scans):
    reads, read = [], DelimitedFile.read
    monkeypatch.setattr(DelimitedFile, "read", lambda *arguments: reads.append(1) or read(*arguments))
    project.write("a.csv", f"v,day\n1.5,2024-01-01\n{last},2024-01-02\n")
    project.pipeline("s: {acquire: {object: a.csv}, columns: {v: float, day: date}}")

    project.complete()

    assert len(reads) == scans


def test_a_second_currency_is_refused_in_a_batch_and_beside_stored_amounts(project):
    load(project, "decimal(10,2)", ["$100", "100 €"])
    assert "amounts in `EUR`, `USD`" in project.error()

    project.pipeline("s: {acquire: {object: a.csv, read: {decimal: ','}}, write: append}")
    for amount in ("5 €", "7", "EUR 6"):
        project.write("a.csv", f"id;v\n1;{amount}\n")
        project.complete()
    project.write("a.csv", "id;v\n1;$8\n")
    assert "declare `v: text`" in project.error()
    assert project.column("select sum(v) from p.s") == [18]


LOCAL = {
    "dates": (["31/01/2026", "1 Feb 2026"], [date(2026, 1, 31), date(2026, 2, 1)]),
    "times": (["3/14/2024 5:05 PM", "3/1/2024"], [AT.replace(tzinfo=None), datetime.fromisoformat("2024-03-01")]),
    "commas": (["1.234,50", "7"], decimals("1234.5", "7")),
    "spaces": (["1\u00a0234,5", "2 000"], decimals("1234.5", "2000")),
    "dollars": (["$1,234.50", "($2)"], decimals("1234.5", "-2")),
    "padded": ([" 1", "2 "], [1, 2]),
}  # fmt: skip
KEPT = {
    "phones": ["555 123 456", "555 987 654"],
    "addresses": ["192.168.100.200", "192.168.100.201"],
    "lists": ["1,2", "1,2,3"],
    "courses": ["CAD101", "CAD102"],
    "codes": ["01,5", "02,5"],
    "currencies": ["$5", "5 €"],
    "versions": ["1.2.3", "10.0.1"],
    "no_dates": ["01-02-2020", "45-67-2020"],
}


def test_undeclared_columns_in_local_formats_get_the_types_of_a_clean_file_and_codes_stay_text(project):
    texts = {name: each for name, (each, _) in LOCAL.items()} | KEPT
    project.write(
        "a.tsv", "".join("\t".join(row) + "\n" for row in [texts, *zip(*texts.values(), strict=True)])
    )
    project.pipeline("s: {acquire: {object: a.tsv}}")

    warnings = project.complete()["s"].warnings

    found = dict(zip(texts, map(list, zip(*project.rows("from p.s"), strict=True)), strict=True))
    assert found == {name: values for name, (_, values) in LOCAL.items()} | KEPT
    assert any("`currencies` looks like numbers" in each for each in warnings)


@pytest.mark.parametrize(
    ("texts", "option"), [("01/02/2026", "date_order"), ("1,234", "decimal"), ("1.250\n2;900", "decimal")]
)
def test_an_undeclared_column_that_reads_two_ways_is_refused(project, texts, option):
    project.write("a.csv", f"id;v\n1;{texts}\n")
    project.pipeline("s: {acquire: {object: a.csv}}")

    assert f"read: {{{option}" in project.error()


def test_an_inferred_type_takes_a_later_batch_in_a_local_format_and_widens_for_it(project):
    project.pipeline("s: {acquire: {object: a.csv}, write: append}")
    for row in ("5;2026-01-30", "1,234.50;31.01.2026 08:00"):
        project.write("a.csv", f"v;day\n{row}\n")
        project.complete()

    assert project.rows("select v, day::text from p.s order by v") == [
        (5, "2026-01-30 00:00:00"),
        (Decimal("1234.5"), "2026-01-31 08:00:00"),
    ]


def test_a_column_that_does_not_tell_follows_the_other_columns_of_its_file_or_its_whole_numbers(project):
    project.write("a.csv", "sum;n;start;end\n2.5;1,234;01/02/2026;13/02/2026\n")
    project.write("b.csv", "id;n\n1;1,234\n" + "2;6\n" * 10)
    project.pipeline("s: {acquire: {object: a.csv}}\nt: {acquire: {object: b.csv}}")

    project.complete()

    assert project.rows("select n, start from p.s") == [(1234, date(2026, 2, 1))]
    assert project.column("select sum(n) from p.t") == [1294]


def test_a_file_that_does_not_tell_is_refused_if_its_neighbour_contradicts_earlier_batches(project):
    load(project, "decimal(12,2)", ["10,50"])
    project.complete()
    load(project, "decimal(12,2)", ["7.50"], ["1.200", "900"])

    assert "`v` in `1.tsv` can be read two ways" in project.error()
