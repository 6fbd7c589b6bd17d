"""Encodings, delimiters, titles and workbooks, at the level of one file's reader."""

import re
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import Acquire
from patternops_core.definition.reading import Read
from patternops_core.services.authoring.drafting import create_draft
from patternops_core.toolkit.formats import text
from patternops_core.toolkit.formats.readers import open_file


def table(path, **read):
    """The names, then each row with its line; and the warnings."""
    reading = Reading(acquire=Acquire(object=path.name, read=Read(**read)), scratch=path.parent)
    part, warnings = open_file(lambda: path.open("rb"), path.name, reading), []
    batches = part.read(dict.fromkeys(range(len(part.columns))), warnings.append)
    rows = [
        list(record.values()) for batch in batches for record in batch.to_pylist() if not record["_not_data"]
    ]
    return [
        [name for name, _ in part.columns],
        *([*row[:-3], int(row[-3].split(":")[1])] for row in rows),
    ], warnings


def save(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("content", "read", "line", "titled"),
    [
        ("Sales, March\n\nid;note;sum\n1;a, b;2,5\n", {}, 4, True),
        ("Sales;;\nid;note;sum\n1;a, b;2,5\n", {}, 3, True),
        ('By,Jo\nOn,2024-01-01\n\nid,note,sum\n1,"a, b","2,5"\n', {}, 5, True),
        ("sep=:\r\nid:note:sum\r\n1:a, b:2,5\r\n", {}, 3, False),
        ('id, note, sum\n1, "a, b", "2,5"\n', {}, 2, False),
        (";id;note;sum;\n;1;a, b;2,5;\n", {}, 2, False),
        ("x;y;z\n\nid;note;sum\n1;a, b;2,5\n", {"header_row": 3}, 4, False),
    ],
)
def test_the_table_is_found_below_titles_and_within_margins(project, content, read, line, titled):
    rows, warnings = table(project.write("a.csv", content), **read)

    assert rows == [["id", "note", "sum"], ["1", "a, b", "2,5", line]]
    assert ["read.header_row" in each for each in warnings] == [True] * titled


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Bench export,run 4, 3 March\nstep,volts\n1,2.5\n2,2.6\n", ["step", "volts"]),
        ("a;b;c\n1,5;2,5;3,5\n2,5;3,5;4,5\n", ["a", "b", "c"]),
        ("Sales\n\na;b;c\n1,5;2,5;3,5\n2,5;3,5;4,5\n", ["a", "b", "c"]),
        ('"job","tags","fee","ok"\n' + '"1","red;green;blue","0.5"\n' * 5, ["job", "tags", "fee", "ok"]),
        ("'id','name'\n1,'Doe, Al'\n", ["id", "name"]),
        ("region,2025-01,2025-02\nNorth,1,2\n", ["region", "2025-01", "2025-02"]),
        ("note\nhello\na;b;c\nworld\nagain\n", ["note"]),
        ("Sales, March\nid;sum;n\n1;2;3\n", ["id", "sum", "n"]),
        ("Sales, March\nid;sum;n\n1;2,5;3\n2;3,5;4\n", ["id", "sum", "n"]),
        ("Title,\nname,city\nJo,Rome\n", ["name", "city"]),
        ("Title,,\nLand,2020,2021\nDE,1,2\n", ["Land", "2020", "2021"]),
        (",a\n0,x\n1,y\n", ["", "a"]),
        ("a,b\n\nx,y\nz,w\n", ["a", "b"]),
        ("Name, first;Sum, EUR\nJo;1\nAl;2\n", ["Name, first", "Sum, EUR"]),
    ],
)
def test_headers_and_titles_are_told_apart(project, content, names):
    assert table(project.write("a.csv", content))[0][0] == names


@pytest.mark.parametrize(
    ("content", "option", "read", "rows"),
    [
        ("name\nDoe, Al\n", "delimiter", {"delimiter": "tab"}, [["Doe, Al", 2]]),
        ("Title\nname,city\nJo,Rome\n", "header_row", {"header_row": 2}, [["Jo", "Rome", 3]]),
        ("1,Leeds\n2,York\n", "header_row: none", {"header_row": "none"}, [["1", "Leeds", 1], ["2", "York", 2]]),
        ("2025-01-01,a\n2025-01-02,b\n", "header_row", {"header_row": 1}, [["2025-01-02", "b", 2]]),
        ("Sales, March\nname,sum\nJo,5\n", "header_row: 2", {"header_row": 2}, [["Jo", "5", 3]]),
        ("id,mass\nkey,as weighed\n1,5\n", "first_data_row", {"first_data_row": 3}, [["1", "5", 3]]),
        ("firm,n\nShell,5\nTotal,7\n", "footer_rows", {"footer_rows": 0}, [["Shell", "5", 2], ["Total", "7", 3]]),
        ("firm,year,n\nShell,2024,5\nTotal,2024,7\n", "footer_rows", {"footer_rows": 1}, [["Shell", "2024", "5", 2]]),
        ("Tag;Betrag,EUR\nMo;0,50\n", "read.delimiter", {"delimiter": ";"}, [["Mo", "0,50", 2]]),
        ("name,contact,\nname,mail,city\nJo,a,b\n", "header_row: 2", {"header_row": 2}, [["Jo", "a", "b", 3]]),
        ("a,n\nx,1\ny,2\n,3\n", "footer_rows", {"footer_rows": 1}, [["x", "1", 2], ["y", "2", 3]]),
        ('n\tt\n1\t"Best\n2\t12"\n', "read.quote", {"quote": "none"}, [["1", '"Best', 2], ["2", '12"', 3]]),
        ('n,t\n1,"a\n2,b"\n', "read.quote", {"quote": '"'}, [["1", "a\n2,b", 2]]),
        ('n,t\n1,"Al" Y\n2,"b"\n', "read.quote", {"quote": "none"}, [["1", '"Al" Y', 2], ["2", '"b"', 3]]),
    ],
)  # fmt: skip
def test_an_ambiguous_file_is_refused_until_an_option_says_what_it_means(
    project, content, option, read, rows
):
    path = project.write("a.csv", content)

    with pytest.raises(TerminalError, match=option):
        table(path)
    assert table(path, **read)[0][1:] == rows


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (['"12\\" pipe"', '"the \\"big\\" one"', "C:\\dir"], ['12" pipe', 'the "big" one', "C:\\dir"]),
        (['"C:\\dir\\"', '"say ""hi"""'], ["C:\\dir\\", 'say "hi"']),
        (['"Heroes" (live)', '5" nail'], ['"Heroes" (live)', '5" nail']),
        (['12" pipe', '"a,b"', '"Hi,\nLeeds, UK"'], ['12" pipe', "a,b", "Hi,\nLeeds, UK"]),
        (["'tis;", "boys'", "'007'"], ["'tis;", "boys'", "'007'"]),
    ],
)
def test_quotes_and_escapes_are_read_as_they_are_meant(project, cells, values):
    content = "n,t\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))

    assert [row[1] for row in table(project.write("a.csv", content))[0][1:]] == values


@pytest.mark.parametrize(("first", "late"), [("a", '"12\\" pipe"'), ('"Heroes" (live)', '"a"')])
def test_quoting_that_changes_beyond_the_sample_is_refused(project, first, late):
    path = project.write("a.csv", f"n,t\n1,{first}\n" + "2,plain\n" * 20_000 + f"3,{late}\n")

    with pytest.raises(TerminalError, match=r"a.csv:20003.*quote"):
        table(path)


CLEAN = [["item", "n", "price"], ["tea", 1, 2.5], ["cake", 2, 3.25], ["pie", 4, 1]]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize(
    ("rows", "skipped", "quarantined"),
    [
        ([*CLEAN, ["Total", 7, 6.75]], 1, 0),
        ([*CLEAN, [], ["Total (3 items)", 7, 6.75], ["Source: the till"]], 1, 1),
        ([*CLEAN, ["Total", 7, 6.75], ["Printed", "2026-01-31", "by Jo"]], 1, 1),
        ([CLEAN[0], ["Grand Total:", 7, None], *CLEAN[1:]], 1, 0),
        ([CLEAN[0], [None, "pcs", "[EUR]"], *CLEAN[1:]], 1, 0),
        ([["Report"], *CLEAN[:2], ["Report"], CLEAN[0], *CLEAN[2:]], 2, 0),
    ],
)
def test_rows_that_are_no_data_are_left_out_and_counted(project, name, rows, skipped, quarantined):
    if name == "a.xlsx":
        save(project.root / name, Data=rows)
    else:
        project.write(name, "".join(",".join(str(cell or "") for cell in row) + "\n" for row in rows))
    project.pipeline(f"s: {{acquire: {{object: {name}}}}}")

    result = project.complete()["s"]

    assert project.rows("from p.s") == list(map(tuple, CLEAN[1:]))
    assert (result.rows_read, result.rows_skipped) == (3 + skipped + quarantined, skipped)


@pytest.mark.parametrize(
    "content",
    [
        "film,year\nAlien,1979\nJaws,1975\nTotal Recall,1990\n",
        "product,id,price\nCrest,1,2.50\nOral-B,2,3.10\nColgate Total,3,4.99\n",
        "ref,qty,price\nA,1,5\nB,1,7\n,2,9\n",
        "firm,land,n\nShell,NL,5\nBP,UK,6\nTotal,FR,7\n",
        "region,2024,2025\nN,1500,1999\nS,800,900\nW,1,2\n",
        "name,team,score,note\nAl,red,5,late\nAnn,red,absent\nBo,blue,6\nCy,red,7\nDi,red,8\n",
    ],
)
def test_data_that_only_resembles_a_total_or_a_header_stays(project, content):
    assert len(table(project.write("a.csv", content))[0]) == content.count("\n")


def test_joined_files_lose_their_headers_unless_their_columns_differ_in_order(project):
    assert table(project.write("a.csv", "a,b\nx,y\n\ufeffa,b\nz,w\n"))[0][1:] == [
        ["x", "y", 2],
        ["z", "w", 4],
    ]
    with pytest.raises(TerminalError, match=r"line 3 of `a.csv` starts a table"):
        table(project.write("a.csv", "a,b\nx,y\nb,a\nz,w\n"))


@pytest.mark.parametrize(
    ("content", "ids", "held"), [("1,100,a\n2,12", [1], ["a.csv:3"]), ("1,100\n2,12", [1, 2], [])]
)
def test_a_last_line_that_was_cut_short_is_quarantined(project, content, ids, held):
    project.write("a.csv", f"id,amount,note\n{content}")
    project.pipeline("s: {acquire: {object: a.csv}}")

    project.complete()

    assert project.column("select id from p.s") == ids
    assert project.column("select _source from p.s__quarantine") == held


def test_a_file_with_no_header_gives_its_cells_to_the_declared_columns_in_order(project):
    project.write("a.csv", "1;Leeds;x\n2;York;y\n")
    project.pipeline(
        "s: {acquire: {object: a.csv, read: {header_row: none}}, columns: {id: integer, city: text}}"
    )

    project.complete()

    assert project.records("from p.s")[0] == {"id": 1, "city": "Leeds", "column_3": "x"}


@pytest.mark.parametrize("rows", [3, 100_000])
def test_an_open_quote_in_the_header_fails(project, rows):
    with pytest.raises(TerminalError, match="quote"):
        table(project.write("a.csv", 'id,"note\n' + "1,x\n" * rows))


def test_declared_columns_find_a_header_that_the_shape_does_not_and_titles_are_never_shown(project):
    project.write("a.csv", "hush,hush too\nid,sum\n1,2\n")
    project.pipeline("s: {acquire: {object: a.csv}, columns: {id: integer}}")
    project.complete()
    assert project.records("from p.s") == [{"id": 1, "sum": 2}]

    project.pipeline("s: {acquire: {object: a.csv}, columns: {key: integer}}")
    assert "hush" not in (error := project.error())
    assert "read.header_row" in error
    project.pipeline("s: {acquire: {object: a.csv, read: {header_row: 9}}}")
    assert "no column names in row 9" in project.error()


@pytest.mark.parametrize("block", [7, 1000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_utf8_and_what_a_byte_order_mark_says_need_no_option(project, monkeypatch, encoding, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    note = "Zoë Müller\u2019s café, 20 °C, 5 €"
    path = project.write("a.tsv", f"id\tnote\n1\tplain\n2\t{note}\n".encode(encoding))

    assert table(path)[0][2] == ["2", note, 3]


@pytest.mark.parametrize(
    ("note", "encoding"),
    [("Kučera", "cp1250"), ("Zürich", "cp1252"), ("Jo", "utf-16-le"), ("Dvořák", "cp1250"), ("Wałęsa", "cp1250"), ("Москва", "cp1251"), ("I\u015f\u0131k", "cp1254"), ("東京", "shift_jis"), ("Müller", "mac_roman"), ("café", "cp850")],
)  # fmt: skip
def test_other_encodings_are_not_guessed(project, note, encoding):
    path = project.write("a.csv", f"note\n{note}\n".encode(encoding))

    with pytest.raises(TerminalError, match=r"not UTF-8 at line [12].*read.encoding"):
        table(path)
    assert table(path, encoding=encoding)[0][1] == [note, 2]


def test_a_workbook_keeps_what_its_cells_hold(project):
    rows = [
        ["Report"],
        [],
        [None, "ID", "Zip", "Sum", "Day", "At", "Clock", "Span", "OK"],
        [None, 1, "00742", 0.1 + 0.7, date(2024, 3, 1), datetime.fromisoformat("2024-03-01 08:05"), time(8, 5), timedelta(hours=30), True],
        [],
        [None, 2, "12", "$1,200.50", "14.03.2024"],
        [None, 3, None, "#DIV/0!"],
        [None, 1.338],
    ]  # fmt: skip
    save(project.root / "a.xlsx", Notes=[["Read me"]], Data=rows)
    project.pipeline("s: {acquire: {object: a.xlsx}, columns: {id: integer, sum: 'decimal(8,2)', day: date}}")

    project.complete()

    assert project.rows("from p.s") == [
        (1, "00742", Decimal("0.8"), date(2024, 3, 1), rows[3][5], "08:05:00", "30:00:00", True),
        (2, "12", Decimal("1200.5"), date(2024, 3, 14), None, None, None, None),
    ]
    assert project.rows("select sum, _reasons, _source from p.s__quarantine") == [
        ("#DIV/0!", ["sum.type"], "a.xlsx:7"),
        (None, ["id.type"], "a.xlsx:8"),
    ]


def test_a_sheet_is_chosen_by_name_and_several_that_fit_are_refused(project):
    path = save(project.root / "a.xlsx", Empty=[], Jan=[["n"], [1]], Feb=[["x"], ["n"], [2]])

    with pytest.raises(TerminalError, match=r"`Jan`, `Feb`.*read.sheet"):
        table(path)
    assert table(path, sheet="feb", header_row=2) == ([["n"], ["2", 3]], [])
    with pytest.raises(TerminalError, match=r"no sheet `Febr`.*`Jan`, `Feb`"):
        table(path, sheet="Febr")


def test_a_pattern_reads_each_sheet_of_the_table_and_refuses_one_with_a_misspelt_header(project):
    sheets = {"Notes": [["Read me"], ["hi"]], "Jan": [["id", "n"], [1, 10]], "Feb": [["N", "ID"], [20, 2]]}
    save(project.root / "a.xlsx", **sheets)
    project.pipeline("""
        s:
          acquire: {object: a.xlsx, read: {sheet: "*"}, incremental: files}
          columns: {id: integer, n: integer, month: {type: text, source: sheet.name}}
    """)

    assert "`a.xlsx[Notes]` has none" in project.complete()["s"].warnings[0]
    assert project.rows("select *, _source from p.s") == [
        (1, 10, "Jan", "a.xlsx:1.2"),
        (2, 20, "Feb", "a.xlsx:2.2"),
    ]
    save(project.root / "a.xlsx", **sheets, Mar=[["id", "m"], [3, 30]])
    assert "`a.xlsx[Mar]` has other columns" in project.error()
    save(project.root / "a.xlsx", **sheets, Mar=[["id", "n"], [3, 30]])
    project.complete()
    assert project.column("select id from p.s order by id") == [1, 2, 3]


def test_a_merged_cell_holds_for_each_of_its_rows(project):
    path = save(
        project.root / "a.xlsx",
        S=[[], [None, "region", "n"], [None, "N", 1], [None, None, 2], [None, None, 9]],
    )
    book = openpyxl.load_workbook(path)
    book["S"].merge_cells("B3:B4")
    book.save(path)

    assert table(path)[0][1:] == [["N", "1", 3], ["N", "2", 4], [None, "9", 5]]


def test_a_merged_number_is_counted_once_or_repeated_as_stated(project):
    path = save(project.root / "a.xlsx", S=[["item", "freight"], ["a", 12.5], ["b", None], ["c", 3]])
    book = openpyxl.load_workbook(path)
    book["S"].merge_cells("B2:B3")
    book.save(path)

    with pytest.raises(TerminalError, match=r"row 3 .* `read.merged_numbers`"):
        table(path)
    assert [row[1] for row in table(path, merged_numbers="once")[0][1:]] == ["12.5", None, "3"]
    assert [row[1] for row in table(path, merged_numbers="repeat")[0][1:]] == ["12.5", "12.5", "3"]
    project.pipeline("s: {acquire: {object: a.xlsx}, columns: {item: text}, other_columns: drop}")
    assert project.complete()["s"].rows_written == 3


@pytest.mark.parametrize("block", [16, 1 << 20])
@pytest.mark.parametrize(
    "groups",
    [
        "N,a,1\nN,b,2\nSubtotal,,3\nS,c,4\nS,d,5\nSubtotal,,9\n",
        "N,a,1\nN,b,2\nN Total,,3\nS,c,4\nS,d,5\nS Total,,9\nGrand Total,,12\n",
        "N,a,1\nN,b,2\nN,Total,3\nS,c,4\nS,d,5\n",
        "N,a,1\n,Summe N,1\nS,b,2\nS,c,4\nS,d,5\n",
        "N,a,1\nTotal S,,11\nS,b,2\nS,c,4\nS,d,5\n",
    ],
)
def test_subtotals_are_refused_until_they_are_skipped_or_kept(project, monkeypatch, groups, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    path = project.write("a.csv", f"region,item,n\n{groups}")
    with pytest.raises(TerminalError, match=r"`read.subtotals` to `skip`"):
        table(path)
    assert [row[2] for row in table(path, subtotals="skip")[0][1:]] == ["1", "2", "4", "5"]
    assert len(table(path, subtotals="keep", footer_rows=0)[0]) == 1 + groups.count("\n")


def test_a_name_like_total_is_data_unless_it_adds_up_and_where_may_leave_out_subtotals(project):
    path = project.write("a.csv", "firm,n\nBP,1\nEni,2\nTotal,7\nTotal Wine,4\nShell,5\nOMV,3\n")
    assert len(table(path)[0]) == 7
    project.write("a.csv", "firm,n\nBP,1\nEni,2\nSubtotal,3\nShell,5\n")
    project.pipeline("s: {acquire: {object: a.csv, where: firm <> 'Subtotal'}}")
    assert project.complete()["s"].rows_written == 3


@pytest.mark.parametrize("titles", [[], [["Returns"]], [["Returns"], [], ["March"]]])
def test_a_second_table_below_the_first_is_refused(project, titles):
    rows = [["item", "n"], *([f"i{n}", n] for n in range(30)), [], *titles, ["reason", "count"], ["late", 7]]
    csv = project.write("a.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))
    for path in (csv, save(project.root / "a.xlsx", S=rows)):
        with pytest.raises(TerminalError, match=rf"line {len(rows) - 1} .* second table.*`read.footer_rows`"):
            table(path)
        assert len(table(path, footer_rows=2 + sum(map(len, titles)))[0]) == 31


def test_blank_rows_between_groups_start_no_second_table(project):
    path = project.write("a.csv", "item,n\na,1\n\nb,n/a\nc,2\n\nitem,n\nd,3\ne,4\nf,5\n")
    assert len(table(path)[0]) == 7


def test_each_file_of_a_zip_has_its_own_decimal_mark(project):
    with zipfile.ZipFile(project.root / "a.zip", "w") as archive:
        archive.writestr("de.csv", "id;n\n1;1,5\n2;2,25\n3;3,5\n4;1.234\n")
        archive.writestr("us.csv", "id;n\n5;1.5\n6;1.234\n")
    project.pipeline("s: {acquire: {object: a.zip}, columns: {id: integer, n: float}}")
    project.complete()
    assert project.column("select n from p.s order by id") == [1.5, 2.25, 3.5, 1234, 1.5, 1.234]


@pytest.mark.parametrize(("result", "read"), [("<v></v>", None), ("<v>0</v>", None), ("<v>4</v>", "4")])
def test_a_formula_is_read_only_with_a_result_that_was_worked_out(project, result, read):
    plain, path = save(project.root / "plain.xlsx", S=[["n", "twice"], [2, "=A2*2"]]), project.root / "a.xlsx"
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(rb"<v ?/>|<v></v>", result.encode(), source.read(name)))

    if read:
        assert table(path)[0][1] == ["2", read, 2]
    else:
        with pytest.raises(TerminalError, match=r"row 2 .* no saved result"):
            table(path)


def test_a_workbook_that_cannot_be_loaded_is_refused(project):
    with pytest.raises(TerminalError, match="is not xlsx"):
        table(project.write("a.xlsx", "id\n1\n"))

    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "id", 1
    book.save(project.root / "b.xlsx")
    with pytest.raises(TerminalError, match="spans more than"):
        table(project.root / "b.xlsx")


def test_utf8_is_not_garbled_by_a_code_page_that_other_files_need(project):
    with pytest.raises(TerminalError, match="is UTF-8, but"):
        table(project.write("a.csv", "name\nKäse\n"), encoding="cp1252")
    assert table(project.write("a.csv", "\ufeffname\nKäse\n"), encoding="cp1252")[0][1] == ["Käse", 2]


def test_titled_sheets_are_read_when_only_their_name_is_declared(project):
    save(
        project.root / "a.xlsx",
        **{each: [[f"Costs {each}"], [], list("abc"), [1, 2, 3]] for each in ("Jan", "Feb")},
    )
    project.pipeline(
        "s: {acquire: {object: a.xlsx, read: {sheet: '*'}}, columns: {m: {type: text, source: sheet.name}}}"
    )

    project.complete()

    assert project.rows("from p.s") == [(1, 2, 3, "Jan"), (1, 2, 3, "Feb")]


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.xlsx"])
def test_a_draft_states_the_option_that_a_file_needs(project, name):
    project.write("a.csv", "city\nZürich\nKöln\n".encode("cp1252"))
    project.write(
        "a.json", '{"meta": {"log": []}, "data": {"items": [{"city": "Zürich"}, {"city": "Köln"}]}}'
    )
    save(project.root / "a.xlsx", Jan=[["city"], ["Zürich"]], Feb=[["city"], ["Köln"]])

    create_draft(project.root, str(project.root / name), None, None)
    project.complete("a")

    assert project.column("select city from a.a") == ["Zürich", "Köln"]
