"""Masks and classes of the fields in a `json` column."""

import json

import pytest

from tests.support.project import hashed

ADA = "ada@people.example"


def acquire(project, fields, *documents, rest=""):
    project.write(
        "a.jsonl", "\n".join(f'{{"id": {at}, "lines": {each}}}' for at, each in enumerate(documents))
    )
    lines = json.dumps({"type": "json", "fields": fields})
    project.pipeline(f"s: {{acquire: {{object: a.jsonl}}, columns: {{id: integer, lines: {lines}}}}}\n{rest}")


def test_fields_are_masked_in_place_in_whatever_shape_they_come(project):
    masks = {
        "*.gift.to": "hash",
        "*.card": "partial",
        "*.note": "scrub",
        "*.pin": "drop",
        "*.tags.*": "redact",
    }
    acquire(
        project,
        {path: {"mask": mask} for path, mask in masks.items()},
        f'[{{"n": 0.10000000000000000001, "gift": {{"to": "{ADA}"}}, "pin": 1}}, {{"gift": {{"to": null}}}}, {{}}]',
        f'[{{"card": 4012888888881881, "note": ["é \\"{ADA}\\"", 7], "tags": ["x", {{"y": 1}}]}}]',
        f'{{"sku": "A", "Gift": [{{"TO": "{ADA}"}}], "gift.to": "{ADA}", "tags": "x"}}',
        f'[{{"gift": "for {ADA}"}}]',
        "null",
    )

    result = project.complete()["s"]

    first, second, third, fourth = project.column("select cast(lines as text) from p.s order by id")
    to = hashed(ADA)
    assert first == f'[{{"n":0.10000000000000000001,"gift":{{"to":"{to}"}}}},{{"gift":{{"to":null}}}},{{}}]'
    assert json.loads(second) == [
        {"card": "************1881", "note": ['é "[EMAIL]"', 7], "tags": ["[REDACTED]"] * 2}
    ]
    assert json.loads(third) == {"sku": "A", "Gift": [{"TO": to}], "gift.to": to, "tags": "[REDACTED]"}
    assert (fourth, result.warnings) == (None, ())
    assert project.rows("select id, lines, _reasons from p.s__quarantine") == [("3", None, ["lines.fields"])]
    assert project.files_holding([ADA, "401288"], ["a.jsonl"]) == []


def test_only_sql_that_may_reach_a_classified_field_inherits_its_class(project):
    free = [
        "select lines->>'$[0].sku' as x from s",
        "select upper(json_extract_string(lines, '$[0].gift.wrap')) || json_array_length(lines) as x from s",
        "select line->>'sku' as x from (select unnest(json_extract(lines, '$[*]')) as line from s)",
        "select line->'gift'->>'wrap' as x from s, unnest(cast(lines as json[])) t(line)",
        "select e.value->>'sku' as x from s, json_each(lines) e",
        "select line->>'sku' as x from t0",
    ]
    classified = [
        "select unnest(json_extract(lines, '$[*]')) as line from s",
        "select line->>'$.gift.to' as x from t0",
        "select lines->0->'gift' as x from s",
        "select json_extract_string((lines->0), '$.gift.to') as x from s",
        "select json_extract_string(lines, '$..to') as x from s",
        "select lines->>('$[0].' || 'gift') as x from s",
        "select to_json(s)->>'$.lines[0].gift.to' as x from s",
        "select replace(lines, 'gift', 'sku')->>'$[0].sku' as x from s",
        "select e.value->>'$.gift.to' as x from s, json_each(lines) e",
        "select e.value as x from s, json_tree(lines) e",
    ]
    stages = "\n".join(f"t{at}: {{transform: {json.dumps(sql)}}}" for at, sql in enumerate(classified + free))
    acquire(project, {"*.gift.to": {"class": "pii"}}, '[{"sku": "A", "gift": {"to": "Ada"}}]', rest=stages)
    expected = [("pii",)] * len(classified) + [()] * len(free)

    for found in (project.plan().stages, project.complete()):
        assert [found[f"t{at}"].columns[0].classes for at in range(len(expected))] == expected


def test_a_protected_path_into_a_list_leaves_the_rest_of_the_list(project):
    project.write("a.jsonl", json.dumps({"lines": [{"sku": sku, "to": ADA, "n": 1.5} for sku in "AB"]}))
    project.pipeline(
        "s: {acquire: {object: a.jsonl}, columns: {who: {type: text, path: lines.0.to, mask: hash}}}"
    )
    project.complete()

    ((who, lines),) = project.rows("select who, cast(lines as text) from p.s")
    assert (who, json.loads(lines)) == (hashed(ADA), [{"sku": "A", "n": 1.5}, {"sku": "B", "n": 1.5}])


@pytest.mark.parametrize("path", ["*.gift.too", "lines.*.gift.to", "*.to"])
def test_a_misspelt_path_stores_nothing(project, path):
    acquire(project, {path: {"mask": "redact"}}, f'[{{"gift": {{"to": "{ADA}"}}}}]')

    assert "fix its path" in project.error()
    assert project.files_holding([ADA], ["a.jsonl"]) == []


@pytest.mark.parametrize(
    ("columns", "profile", "problem"),
    [
        ("a: {type: text, fields: {to: {mask: hash}}}", "", "only a `json` column"),
        ("a: {type: json, fields: {'$[*].to': {mask: hash}}}", "", "keys with dots"),
        (
            "a: {type: json, fields: {to: {class: pii}}}, b: {type: text, path: a.to}",
            "",
            "protected field of `a`",
        ),
        (
            "a: {type: json, fields: {to: {mask: hash}}}",
            "engine: {type: postgres, url: 'postgresql:///x'}",
            "masks fields",
        ),
    ],
)
def test_what_would_leak_a_field_is_refused(project, columns, profile, problem):
    project.write("patternops.yaml", f"profiles: {{dev: {{{profile}}}}}")
    project.pipeline(f"s: {{acquire: {{object: a.jsonl}}, columns: {{{columns}}}}}")

    assert problem in project.problems()[0]
