import json

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from patternops_core.definition import printer
from patternops_core.definition.pipeline import Pipeline
from patternops_core.definition.profile import ProfileFile
from patternops_core.definition.reader import read_pipeline
from patternops_core.definition.schema import json_schema
from tests.support.project import REPOSITORY

TRAPS = ["null", "a\n\xa0b", "~", "NO", "0012", "1.10", "-0", "<<", "*a", "a: b", " a", "a\n", "a \nb", "\n a", "#", "\x85", "\u2028", "😀", "\\ud83d\\ude00", "=", "a\r\nb", "\t"]  # fmt: skip
texts = st.sampled_from(TRAPS) | st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1
)
names = st.sampled_from(["a", "null", "on", "no", "y", "type", "x_1"])


def some_of(always=None, /, **optional):
    return st.fixed_dictionaries(always or {}, optional=optional)


types = st.sampled_from(["text", "integer", "decimal(12, 2)", "timestamp"])
columns = types | some_of(
    {"type": types},
    source=texts,
    required=st.booleans(),
    values=st.lists(texts | st.just(""), min_size=1, max_size=3),
    min=texts,
    max_length=st.integers(0, 99),
    mask=st.sampled_from(["hash", "drop"]),
    **{"class": names},
)
checks = texts | some_of(
    expect=texts,
    unique=st.lists(names, max_size=2),
    references=st.just({"column": "a", "in": "b.c"}),
    row_count=some_of(min=st.integers(0, 9)),
    nulls=st.just("pass"),
)
policies = some_of(
    retry=some_of(max=st.integers(0, 10), delay=st.sampled_from(["0", "1h30m"])),
    quarantine=some_of(limit=st.sampled_from(["5%", "007"])),
)
options = st.recursive(
    st.sampled_from(TRAPS),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(TRAPS), inner | st.none(), max_size=2)
    ),
    max_leaves=4,
)
stages = some_of(
    description=texts,
    acquire=some_of(
        {"object": st.just("*.csv")},
        read=some_of(nulls=st.lists(texts, max_size=2), delimiter=st.just("tab")),
        **{"from": names},
    ),
    transform=texts | some_of(sql=texts),
    columns=st.dictionaries(names, columns, max_size=3),
    checks=st.dictionaries(names, checks, max_size=2),
    write=st.just("append") | some_of(allow_empty=st.booleans()),
    policy=policies,
    **{"with": st.dictionaries(names, options, max_size=2)},
)
pipelines = some_of(
    {"pipeline": names, "stages": st.dictionaries(names, stages, min_size=1, max_size=3)},
    owner=texts,
    schedule=some_of(cron=st.sampled_from(["@daily", "*/5 * * * *"]), start=st.just("2026-01-01")),
    parameters=st.dictionaries(
        names, types | some_of({"type": types}, default=st.sampled_from([*TRAPS, ""])), max_size=2
    ),
    policy=policies,
).map(Pipeline.model_validate)


@settings(max_examples=150)
@given(pipeline=pipelines)
def test_what_is_printed_reads_back_equal(tmp_path_factory, pipeline):
    folder = tmp_path_factory.getbasetemp()
    for name, text in (("p.yaml", printer.to_yaml(pipeline)), ("p.json", printer.to_json(pipeline))):
        (folder / name).write_text(text, encoding="utf-8", newline="")
        assert read_pipeline(folder / name) == pipeline


@pytest.mark.parametrize("name", ["first", "payments"])
def test_the_schema_accepts_the_examples_as_written_and_as_printed(name):
    path = REPOSITORY / "example_dags" / f"{name}.yaml"
    as_an_editor_reads_it = json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str))

    for document in (
        as_an_editor_reads_it | {"x-notes": 1},
        json.loads(printer.to_json(read_pipeline(path))),
    ):
        jsonschema.validate(document, json_schema(Pipeline))


@pytest.mark.parametrize(
    "stage", [{"colums": {}}, {"columns": {"a": "string"}}, {"policy": {"retry": {"max": 11}}}]
)
def test_the_schema_refuses_what_the_reader_refuses(stage):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"pipeline": "p", "stages": {"s": stage}}, json_schema(Pipeline))


def test_the_profile_schema_accepts_the_example():
    jsonschema.validate(
        yaml.safe_load((REPOSITORY / "example_dags/patternops.yaml").read_text()), json_schema(ProfileFile)
    )
