"""Which undeclared columns look like personal data."""

import csv
import io
import json
import random
import uuid

import pytest

from patternops_core.gate import stage
from patternops_core.gate.governance import pii_detection


@pytest.fixture
def seen(monkeypatch):
    """What is found in each stage's batch, by the stage's name."""
    found, measure = {}, stage.measure

    def watched(attempt, staged):
        found[attempt.stage.name] = pii_detection.personal_looking(attempt, staged)
        return measure(attempt, staged)

    monkeypatch.setattr(stage, "measure", watched)
    return found


def write(project, **columns):
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    project.write("a.csv", text.getvalue())


def test_two_rows_are_enough(project, seen):
    columns = {
        "email": ["ann@example.com", "bob@example.com"],
        "card": ["4012888888881881", "5555555555554444"],
        "iban": ["GB82WEST12345698765432", ""],
        "ssn": ["536-22-1047", "536-22-1048"],
        "phone": ["020 7946 0958", "030 9018200"],
        "ip": ["198.51.100.7", "10.0.0.1"],
        "badge": ["B-1234", "none"],
    }
    write(project, id=[1, 2], mobile=["+447700900123", "+14155550132"], **columns)
    project.write("patternops.yaml", "profiles: {dev: {scrub: {patterns: {badge: 'B-[0-9]{4}'}}}}")
    project.pipeline("s: {acquire: {object: a.csv}}")
    project.complete()

    assert seen["s"] == {"mobile": ("phone",)} | {kind: (kind,) for kind in columns}


def test_a_few_finds_in_free_text_count_even_in_quarantined_rows(project, seen):
    notes = [f"order {4_000_000_000_000_000 + 37 * n} shipped on 2024-03-01" for n in range(2000)]
    notes[0], notes[900], notes[1500] = (
        "ask ann@example.com",
        "paid by 4012 8888 8888 1881",
        "try 415-555-0132",
    )
    write(project, id=range(2000), note=notes)
    project.pipeline("s: {acquire: {object: a.csv}, checks: {positive: id > 0}}")
    project.complete()

    assert seen["s"] == {"note": ("card", "email", "phone")}


def test_ids_amounts_and_times_raise_no_alarm(project, seen):
    chance = random.Random(1)
    number = chance.randrange
    makers = {
        "order_number": lambda: number(4 * 10**15, 5 * 10**15),
        "grouped": lambda: "-".join(str(number(4000, 7000)) for _ in range(4)),
        "padded": lambda: f"{number(10**9):010}",
        "account": lambda: f"{number(10**4):04}-{number(10**6):06}",
        "note": lambda: f"shipped {number(4 * 10**12, 5 * 10**12)} for {number(10**6) / 100}",
        "amount": lambda: f"{number(10**8, 10**9):,}".replace(",", " "),
        "change": lambda: f"{number(-(10**9), 10**9):+}",
        "epoch": lambda: number(16 * 10**11, 18 * 10**11),
        "moment": lambda: f"0{number(1, 10)}.0{number(1, 10)}.2024 10:{number(10, 60)}",
        "uid": lambda: uuid.UUID(int=chance.getrandbits(128)),
        "object_id": lambda: f"ad{number(10, 100)}{chance.getrandbits(80):020x}",
        "release": lambda: ".".join(str(number(12)) for _ in range(4)),
        "scrubbed": lambda: f"[EMAIL] at {number(10**8)}",
    }
    write(project, **{name: [make() for _ in range(2000)] for name, make in makers.items()})
    project.pipeline("s: {acquire: {object: a.csv}}")
    project.complete()

    assert seen["s"] == {}


def test_only_undeclared_unclassified_columns_of_acquire_and_use_are_looked_at(project, seen):
    project.write("a.jsonl", json.dumps({"known": "a@example.com", "doc": {"to": ["b@example.com"]}}))
    project.code("def same(context):\n    return next(iter(context.inputs.values())).table()\n")
    project.pipeline("""
        s: {acquire: {object: a.jsonl}, columns: {known: text}}
        t: {transform: select known from s}
        u: {use: same, inputs: [t]}
        classed: {transform: select known from s, columns: {known: {type: text, class: pii}}}
        heir: {use: same, inputs: [classed]}
    """)
    project.complete()

    assert {name: found for name, found in seen.items() if found} == {
        "s": {"doc": ("email",)},
        "u": {"known": ("email",)},
    }


def test_a_value_that_fails_the_cast_to_an_inferred_type_is_looked_at(project, seen):
    project.pipeline("s: {acquire: {object: a.csv}}")
    for values in ([1, 2, 3], [4, 5, "ann@example.com"]):
        write(project, extra=values)
        project.complete()

    assert project.column("select extra from p.s__quarantine") == ["ann@example.com"]
    assert seen["s"] == {"extra": ("email",)}


def test_the_sample_is_bounded_and_spread_over_the_batch(project, seen, monkeypatch):
    monkeypatch.setattr(pii_detection, "SAMPLE_ROWS", 100)

    def emails(where):
        return ["ann@example.com" if where(n) else "-" for n in range(1000)]

    single = {f"single_{row}": emails(row.__eq__) for row in range(500, 520)}
    write(project, last=emails(lambda n: n > 980), periodic=emails(lambda n: n % 10 == 3), **single)
    project.pipeline("s: {acquire: {object: a.csv}}")
    project.complete()

    assert seen["s"].keys() >= {"last", "periodic"}
    assert 1 <= len(seen["s"].keys() & single.keys()) <= 3
