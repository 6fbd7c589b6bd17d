import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.toolkit.formats import json_document, text

LENIENT = "policy: {quarantine: {limit: 100%}}"


@pytest.mark.parametrize(
    ("name", "content", "read"),
    [
        ("a.json", '[\n {"id": 1, "n": 0.10},\n {"id": 2}\n]', "{}"),
        ("a.jsonl", '[{"id": 1, "n": 0.10}, {"id": 2}]', "{}"),
        ("a.json", '{"id": 1, "n": 0.10}\n\n{"id": 2}\n', "{}"),
        ("a.json", '\ufeff{"page": {"items": [{"id": 1, "n": 0.10}, {"id": 2, "n": null}]}}', "{records: page.items}"),
    ],
)  # fmt: skip
def test_json_documents_and_lines_read_alike(project, name, content, read):
    project.write(name, content)
    project.pipeline(f"s: {{acquire: {{object: {name}, read: {read}}}}}")

    project.complete()

    assert project.rows("from p.s") == [(1, Decimal("0.10")), (2, None)]


def test_what_is_no_record_in_a_document_is_quarantined(project):
    project.write("a.json", '[{"id": 1}, null, 2.5, "x", {"id": ' + "[" * 500 + "]" * 500 + "}]")
    project.pipeline("s: {acquire: {object: a.json}}", header=LENIENT)

    project.complete()

    assert project.rows("select id, _source from p.s") == [(1, "a.json")]
    assert project.column("select _reasons from p.s__quarantine") == [["malformed"]] * 4


@pytest.mark.parametrize(
    ("content", "read", "expected"),
    [
        ('{"data": [{"id": 1}]}', "{}", "records: data.items"),
        ('{"data": [{"id": 1}]}', "{records: rows}", "no list of records at `rows`"),
        ('[\n{"id": 1}\n{"id": "hush"}]', "{}", "not valid JSON at line 3"),
        (json.dumps({"data": [{"id": "hush"}] * 600_000}), "{}", "limit of 1 MB; if the records"),
    ],
    ids=["envelope", "path", "syntax", "size"],
)
def test_a_document_that_cannot_be_read_names_the_cause(project, monkeypatch, content, read, expected):
    monkeypatch.setattr(json_document, "MAX_RECORD_BYTES", 1 << 20)
    project.write("a.json", content)
    project.pipeline(f"s: {{acquire: {{object: a.json, read: {read}}}}}")

    assert expected in (error := project.error())
    assert "hush" not in error


@pytest.mark.parametrize("block", [1, 2, 3, 5, 7, 64])
def test_a_document_is_streamed_alike_wherever_its_pieces_end(project, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    records = ['{"a": "x\\"]\\u00e9", "b": [1.50e+10, null]}', "-12.5e3", "true", '{"é": {}}']
    content = f'{{"skip": [[1], {{"data": 2}}], "data": {{"n": 1.25, "items": [{", ".join(records)}]}}, "z": false}}'
    path = project.write("a.json", content)

    found = json_document.records_of(
        text.TextFile(lambda: path.open("rb"), "a", None, None), "data.items", None
    )

    assert [each for batch in found for each in batch.to_pylist()] == [f"{each}\n" for each in records]


def test_paths_reach_into_json_parquet_and_flattened_files_and_keep_every_digit(project):
    project.write(
        "in/1.jsonl", '{"o": {"sum": 12345678901234567890.12, "items": [{"sku": "007"}]}}\n{"o": null}\n'
    )
    pq.write_table(pa.table({"O": [{"sum": 1.5, "items": [{"sku": "a"}]}]}), project.root / "in/2.parquet")
    project.write("in/3.csv", "o.sum,o.items.0.sku\n2,b\n")
    project.pipeline("""
        s:
          acquire: {object: 'in/*'}
          columns: {total: {type: 'decimal(30,2)', path: o.sum}, sku: {type: text, path: o.items.0.sku}}
          other_columns: fail
    """)  # fmt: skip

    project.complete()

    assert project.rows("from p.s order by _source") == [
        (Decimal("12345678901234567890.12"), "007"),
        (None, None),
        (Decimal("1.5"), "a"),
        (2, "b"),
    ]


def test_a_protected_value_stays_in_no_parent_whether_kept_or_quarantined(project):
    customers = [
        {"contact": {"email": "hush.1", "rate": 1}, "card": "hush.2", "tier": None},
        {"contact": {"email": "hush.3"}},
        {"tier": "gold"},
        {"contact": {"Email": "hush.4"}},
        {"contact": [{"email": "hush.5"}]},
        "hush.6",
    ]
    lines = [json.dumps({"id": "x" if n == 1 else n, "customer": each}) for n, each in enumerate(customers)]
    twice = '{"id": 9, "customer": {"contact": {}, "contact": {"email": "hush.7"}}}'
    project.write("a.jsonl", "\n".join([*lines, twice]).replace('"rate": 1', '"rate": 1.10'))
    project.pipeline(
        """
        s:
          acquire: {object: a.jsonl}
          columns:
            id: integer
            email: {type: text, path: customer.contact.email, mask: redact}
            card: {type: text, source: customer, path: card, mask: drop}
            contact: {type: json, path: customer.contact}
        """,
        header=LENIENT,
    )

    project.complete()

    assert project.rows("select email, contact, customer from p.s order by id") == [
        ("[REDACTED]", '{"rate":1.10}', '{"tier":null,"contact":{"rate":1.10}}'),
        (None, None, '{"tier":"gold"}'),
    ]
    assert project.rows("select customer, _reasons from p.s__quarantine") == [
        ('{"contact":{}}', ["id.type"]),
        *[(None, ["malformed"])] * 4,
    ]
    assert project.files_holding(["hush"], inputs=["a.jsonl"]) == []


def test_a_protected_value_in_a_list_is_taken_out_of_every_item(project):
    project.write("a.csv", 'c\n"{""mails"": [""hush.1"", ""hush.2""], ""n"": 1}"\n')
    project.pipeline("s: {acquire: {object: a.csv}, columns: {m: {type: text, path: c.mails.0, class: pii}}}")

    project.complete()

    assert project.rows("select m, c from p.s") == [("hush.1", '{"mails":[null,null],"n":1}')]


def test_a_path_that_no_record_has_fails_unless_it_has_worked_before(project):
    project.pipeline(
        "s: {acquire: {object: a.jsonl}, columns: {m: {type: text, path: c.mail, mask: redact}}}"
    )
    project.write("a.jsonl", '{"c": {"email": "hush"}}')
    assert "no record of `a.jsonl` has `c.mail`" in project.error()

    project.write("a.jsonl", '{"c": {"mail": "hush"}}')
    project.complete()
    project.write("a.jsonl", '{"c": {}}')
    assert "has `c.mail`" in project.complete()["s"].warnings[0]


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("transform: select 1 as c, columns: {m: {type: text, path: c.m}}", "only an `acquire` stage"),
        ("acquire: {object: a.json}, columns: {m: {type: text, path: c..m}}", "empty step"),
        ("acquire: {object: a.json, read: {records: ''}}", "empty step"),
        ("acquire: {object: a.csv, read: {sheet: x}}", "`sheet` is for xlsx files, not csv"),
        ("acquire: {object: a.jsonl, read: {records: x}}", "`records` is for json files"),
        ("acquire: {object: '*', read: {format: parquet, header_row: 2}}", "`header_row` is for"),
        ("acquire: {object: a.xlsx, read: {encoding: cp1252}}", "`encoding` is for"),
        ("acquire: {object: a.xlsx.gz}", "unpack it"),
    ],
)
def test_an_option_that_could_have_no_effect_is_refused(project, stage, expected):
    project.pipeline(f"s: {{{stage}}}")

    (problem,) = project.problems()
    assert expected in problem


def test_published_json_lines_keep_every_digit_and_a_line_to_a_row(project):
    document = '{\n "n": [1.10, 123456789012345678901234567890.123,],\n "t": "a , ] \\" b"}'
    project.write("a.csv", 'doc,note\n"{}","x\x01""\n"\n,y\n'.format(document.replace('"', '""')))
    project.pipeline("""
      s: {acquire: {object: a.csv}, columns: {doc: json, note: text}}
      out: {publish: {dataset: s, object: out.jsonl}}
    """)

    project.complete()

    assert sorted((project.root / "out.jsonl").read_text().splitlines()) == [
        '{"doc":null,"note":"y"}',
        r'{"doc":{"n":[1.10,123456789012345678901234567890.123],"t":"a , ] \" b"},"note":"x\u0001\"\n"}',
    ]
