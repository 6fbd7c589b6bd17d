"""The SDK has all that a provider of each kind needs, and the docs list what it has."""

import inspect
import json
import re
import tomllib
from dataclasses import is_dataclass
from typing import get_args, get_type_hints

import pyarrow
import pytest
from sqlglot import exp

from patternops_core import sdk
from patternops_core.contracts.provider import Kind
from patternops_core.registry import providers
from tests import test_docs
from tests.sdk import outside
from tests.support.project import REPOSITORY

EXPORTED = {name: getattr(sdk, name) for name in sdk.__all__}
CLASSES = [each for each in EXPORTED.values() if inspect.isclass(each)]
DESCRIPTORS = [each for each in CLASSES if each.__name__.endswith("Provider")]
PROFILE = """
profiles:
  a:
    connections:
      incoming: {type: topic, file: in.txt}
      outgoing: {type: topic, file: out.txt}
      table: {type: table, file: table.txt}
    telemetry: [{type: sink, file: ended.txt}]
    policies: [{type: policy, file: denied.txt}]
    suites: {ours: {type: suite, file: positive.txt}}
    scrub: {type: scrubber, file: names.txt}
"""


def own_classes(function_or_class):
    pending = list(get_type_hints(function_or_class, localns={"pa": pyarrow, "exp": exp}).values())
    while pending:
        hint = pending.pop()
        pending += hint if isinstance(hint, list) else get_args(hint)
        if inspect.isclass(hint) and hint.__module__.startswith("patternops_core"):
            yield hint.__name__


def test_each_kind_but_orchestrators_has_a_descriptor():
    assert {each.kind for each in DESCRIPTORS} == set(get_args(Kind)) - {"orchestrator"}


def test_every_class_that_a_contract_names_is_exported():
    members = [
        member.fget if isinstance(member, property) else member
        for each in CLASSES
        if getattr(each, "_is_protocol", False)
        for name, member in inspect.getmembers(each)
        if not name.startswith("_")
    ]
    # A sink only reads its notices, so it has no use for the names of their fields' classes.
    records = [
        each for each in CLASSES if is_dataclass(each) and each not in (sdk.Subject, *get_args(sdk.Notice))
    ]

    named = {name for each in (*members, *records) for name in own_classes(each)}

    assert {"Delivery", "Manifest", "Sizing"} <= named
    assert named - EXPORTED.keys() == set()


def test_the_docs_list_just_what_is_exported():
    page = (REPOSITORY / "docs/reference/providers.md").read_text()
    tables = "".join(
        re.findall(r"^\|.*", page.partition("### Contracts")[2].partition("\n## ")[0], re.MULTILINE)
    )
    descriptors = {each.__name__ for each in DESCRIPTORS}

    listed = set(re.findall(r"`(\w+)`", tables)) - set(get_args(Kind))

    assert listed | descriptors | {"StageError"} == EXPORTED.keys()
    assert descriptors == set(re.findall(r"`(\w+Provider)`", page))


def test_the_connection_of_the_how_to_is_found_by_its_entry_point_and_read(project):
    page = (REPOSITORY / "docs/how-to/write-a-connection.md").read_text()
    *files, (_, console) = test_docs.BLOCK.findall(page)
    for _, text in files:
        project.write(text.split()[1], text)
    package = tomllib.loads((project.root / "pyproject.toml").read_text())["project"]
    [(group, entries)] = package["entry-points"].items()
    [(name, target)] = entries.items()
    # This is all that installing the package would add.
    project.write("acme_ledger-1.0.dist-info/METADATA", f"Name: {package['name']}\n")
    project.write("acme_ledger-1.0.dist-info/entry_points.txt", f"[{group}]\n{name} = {target}\n")
    command, expected = console.splitlines()

    done = project.cli(*command.split()[2:], PYTHONPATH=f"{project.root}:{REPOSITORY}")

    assert expected in test_docs.squeezed(done.stdout + done.stderr)


@pytest.fixture
def with_outside_providers(project, monkeypatch):
    monkeypatch.setattr(providers, "_registered", {})
    for each in outside.PROVIDERS:
        providers.register(each)
    project.write("patternops.yaml", PROFILE)
    project.write("positive.txt", "n")
    project.write("names.txt", "Ada")
    project.write("in.txt", '{"n": 1, "note": "to Ada"}\n{"n": -1, "note": "no"}\n')
    project.pipeline(
        """
        s:
          acquire: {from: incoming, object: all}
          columns: {n: integer, note: {type: text, mask: scrub}}
          checks: {ours: {suite: ours}}
        to_topic: {publish: {dataset: s, to: outgoing, object: all}}
        to_table: {publish: {dataset: s, to: table, object: all, write: append}}
        """,
        header="policy: {quarantine: {limit: 100%}}",
    )
    return project


def test_providers_that_import_only_the_sdk_run_a_pipeline(with_outside_providers):
    project = with_outside_providers

    project.complete()
    with (project.root / "in.txt").open("a") as topic:
        topic.write('{"n": 2, "note": "later"}\n')
    project.complete()

    def lines(name):
        return (project.root / name).read_text().splitlines()

    rows = [{"n": 1, "note": "to [NAME]"}, {"n": 2, "note": "later"}]
    assert list(map(json.loads, lines("out.txt"))) == rows
    assert [json.loads(line)[2] for line in lines("table.txt")] == [rows[:1], rows[1:]]
    assert sorted(lines("ended.txt")) == sorted(["s", "to_topic", "to_table"] * 2)


def test_an_outside_policy_denies(with_outside_providers):
    with_outside_providers.write("denied.txt", "s")

    assert "s is listed" in with_outside_providers.error()
