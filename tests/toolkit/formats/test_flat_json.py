"""Records that are cut up without a parser, or parsed without marks, must give what careful parsing gives."""

import io
import json
import random

import pytest

from patternops_core.definition.reading import Read
from patternops_core.toolkit.formats import flat_json, json_records, text
from patternops_core.toolkit.formats.json_records import JsonFile
from patternops_core.toolkit.formats.text import TextFile

KEYS = ["id", "Full Name", "full_name", "a,b", "é", 'q"', "x:", "null"]
STRINGS = [
    *map(json.dumps, ["", "a", "null", "a,b", 'a","b":"', "é😀", "1.250", "c:\\d\n", "}", "\0", "1.50]", "end,"]),
    '"é😀"', r'"\/"', r'"\ud800"', r'"\x"', '"\t"',
]  # fmt: skip
BARE = [
    "0", "-7", "12.50", "1.250", "-12.345", "0.001", "1e5", "1.0E-07", "-0.0", "0.0000001", "true", "10.0",
    "0.1234567890123456789", "1" * 25, "52.52001", "-0", "01", "1.", "NaN", "1e9999", "[1.10]", '{"a":1.5}',
]  # fmt: skip
OTHER_LINES = [
    "",
    "  ",
    "[1]",
    "{}",
    '{"id":1,"id":"x"}',
    '{"new":1}',
    "{",
    '{"id":1}{"id":2}',
    '\t{"ID":3} ',
]


def content(dice):
    keys = {key: dice.choice([STRINGS, BARE]) for key in dice.sample(KEYS, dice.randint(1, 4))}
    usual = {key: [*dice.sample(values[:15], 3), "null"] for key, values in keys.items()}
    comma, colon = dice.choice([(",", ":"), (", ", ": ")])

    def line():
        if dice.random() < 0.04:
            return dice.choice(OTHER_LINES)
        values = {key: dice.choice(STRINGS + BARE if dice.random() < 0.03 else usual[key]) for key in keys}
        members = (json.dumps(key, ensure_ascii=False) + colon + value for key, value in values.items())
        return "{" + comma.join(members) + "}"

    end = dice.choice(["\n", "\r\n"])
    return "".join(line() + end for _ in range(60)).encode()


def read(data, mark, types):
    file = JsonFile(TextFile(lambda: io.BytesIO(data), "a.jsonl", None, None), Read(decimal=mark), "jsonl")
    wanted = dict(zip(range(len(file.columns)), types, strict=False))
    return file.columns, [row for batch in file.read(wanted, print) for row in batch.to_pylist()]


@pytest.fixture
def cut_up(monkeypatch):
    """The number of records in each block that no parser has read."""
    counts, cells = [], flat_json.FlatRecord.cells

    def counted(flat, texts):
        found = cells(flat, texts)
        counts.append(len(texts) if found else 0)
        return found

    monkeypatch.setattr(flat_json.FlatRecord, "cells", counted)
    return counts


def test_both_paths_give_the_same_columns_rows_and_lines(monkeypatch, cut_up):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2500)
    for seed in range(24):
        dice = random.Random(seed)
        types = dice.choices([None, "text", "decimal(9,3)", "json"], [8, 4, 8, 1], k=9)
        case = content(dice), dice.choice([None, None, ","]), types
        monkeypatch.setattr(flat_json, "SAMPLE_ROWS", 3)
        quick = read(*case)
        with monkeypatch.context() as careful:
            careful.setattr(flat_json, "SAMPLE_ROWS", 1000)
            careful.setattr(json_records, "_DELICATE", "")
            assert quick == read(*case), seed
    assert sum(cut_up) > 500


def test_the_parser_keeps_every_number_that_is_not_marked():
    dice = random.Random(0)

    def digits(most):
        return "".join(dice.choices("0000123456789", k=dice.randint(1, most)))

    numbers = [
        f"{dice.choice(['', '-'])}{int(digits(dice.choice([1, 12])))}.{digits(12)}" for _ in range(5000)
    ]
    _, rows = read("\n".join(f'{{"n":{each},"other":[]}}' for each in numbers).encode(), None, ["text"])
    assert [row["0"] for row in rows] == numbers


def test_only_the_odd_records_of_a_file_are_parsed(project, cut_up):
    lines = [json.dumps({"id": n, "note": None if n % 9 else "Zoë, again"}) for n in range(200)]
    lines[120:122] = ['{"note": "late", "id": 120, "more": 1.50}', "{"]
    project.write("a.jsonl", "\n".join(lines) + "\n")
    project.pipeline("s: {acquire: {object: a.jsonl}, columns: {id: integer, note: text, more: text}}")
    project.complete()
    assert cut_up == [198]
    assert project.rows("select id, note, more, _source from p.s where id in (117, 120) order by id") == [
        (117, "Zoë, again", None, "a.jsonl:118"),
        (120, "late", "1.50", "a.jsonl:121"),
    ]
    assert project.column("select _source from p.s__quarantine") == ["a.jsonl:122"]


def test_a_block_that_changes_between_two_passes_is_looked_at_again():
    versions = [b'{"a":"xx"}\n' * 60, b'{"a":1234}\n' * 60]
    file = JsonFile(
        TextFile(lambda: io.BytesIO(versions.pop(0)), "a", None, None), Read(format="jsonl"), "jsonl"
    )
    assert {value for batch in file.read({0: "text"}, print) for value in batch["0"].to_pylist()} == {"1234"}
