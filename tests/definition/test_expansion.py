"""`extends`, `vars` and `for_each`."""

import jsonschema
import pytest
import yaml

from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects, compile_path
from patternops_core.definition.discovery import pipeline_name
from patternops_core.definition.pipeline import Pipeline
from patternops_core.definition.printer import to_yaml
from patternops_core.definition.problems import DefinitionError
from patternops_core.definition.reader import read_pipeline
from patternops_core.definition.schema import json_schema

BASE = """
    vars: {least: 0}
    tags: [shared]
    stages:
      ${var:table}:
        for_each: {table: "${var:tables}"}
        acquire: {object: "${var:table}.csv"}
        columns:
          n: {type: integer, min: "${var:least}"}
          email: {type: text, mask: hash}
        write: merge
"""
SHOP = """
    pipeline: p
    extends: shared/base.yaml
    vars: {tables: [a, b, c], least: 3}
    tags: [own]
    stages:
      ${var:table}: {write: {key: n}}
      b: {columns: {email: {mask: null, class: pii}}, description: "Of ${var:table}"}
      c: null
"""


@pytest.fixture
def shop(project):
    project.write("patternops.yaml", "profiles: {dev: {}}")
    project.write("shared/base.yaml", BASE)
    project.write("p.yaml", SHOP)
    return project


def problems(project):
    with pytest.raises(DefinitionError) as caught:
        project.plan()
    return [
        f"{each.file.rpartition('/')[2]}:{each.line}:{each.column}: {each.message}"
        for each in caught.value.problems
    ]


def test_the_expansion_is_an_ordinary_pipeline(shop):
    pipeline = shop.plan().definition
    assert yaml.safe_load(to_yaml(pipeline)) == yaml.safe_load("""
        pipeline: p
        tags: [own]
        stages:
          a:
            acquire: {object: a.csv}
            columns: {n: {type: integer, min: 3}, email: {type: text, mask: hash}}
            write: {mode: merge, key: [n]}
          b:
            description: Of b
            acquire: {object: b.csv}
            columns: {n: {type: integer, min: 3}, email: {type: text, class: pii}}
            write: {mode: merge, key: [n]}
    """)
    assert read_pipeline(shop.write("printed.yaml", to_yaml(pipeline))) == pipeline


def test_a_base_is_no_pipeline_but_a_file_that_nobody_extends_is_a_broken_one(shop):
    shop.write("bases/unused.yaml", BASE)
    lost = shop.write("lost.yaml", BASE)
    compiled = compile_path(shop.root)
    assert ([each.name for each in compiled.plans], list(compiled.errors)) == (["p"], [lost])
    assert [pipeline_name(shop.root / each) for each in ("shared/base.yaml", "lost.yaml")] == [None, ""]


def test_editing_a_base_is_seen_through_the_plan_cache(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("PATTERNOPS_CACHE", str(tmp_path / "cache"))
    for object_ in ("a.csv", "a.tsv"):
        shop.write("shared/base.yaml", BASE.replace(".csv", object_[1:]))
        plan = Projects(cache=CacheFolder.configured()).compile(shop.root / "p.yaml")
        assert plan.stages["a"].definition.acquire.object == object_


def test_bases_come_in_order_and_each_once(project):
    project.write("root.yaml", "owner: root\ndescription: root")
    project.write("one.yaml", "extends: root.yaml\nowner: one")
    project.write("two.yaml", "extends: root.yaml\nstages: {s: {transform: select 1 as n}}")
    project.write("p.yaml", "pipeline: p\nextends: [one.yaml, two.yaml]")
    pipeline = project.plan().definition
    assert (pipeline.owner, pipeline.description) == ("one", "root")


def test_a_sql_file_lies_beside_its_base_and_takes_variables(project):
    project.write(
        "bases/b.yaml", "stages:\n  s_${var:n}: {for_each: [{n: 1}, {n: 22}], transform: {sql_file: q.sql}}"
    )
    project.write("p.yaml", "pipeline: p\nextends: bases/b.yaml\nvars: {twice: '2 * ${var:n}'}")
    project.write("bases/q.sql", "select ${var:twice} as n")
    assert [each.sql for each in project.plan().stages.values()] == [
        "select 2 * 1 as n",
        "select 2 * 22 as n",
    ]

    project.write("bases/q.sql", "select ${var:twice} as n,\n  ${var:n} as m from nowhere")
    assert [each.split(": ")[0] for each in problems(project)] == ["q.sql:2:22", "q.sql:2:22"]
    assert "in the copy for n: 22" in problems(project)[1]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("tables: [a, b, c], ", "", "base.yaml:5:24: unknown variable `tables`"),
        ("least: 3", "least: low", "(in the copy for table: a)"),
        ("least: 3", "least: '${var:least}'", "without end: least -> least"),
        ("[a, b, c]", "[a, a, b, c]", "p.yaml:6:3: there is already a stage `a`"),
        ("[a, b, c]", "a", "base.yaml:5:5: `for_each` is one name with a list"),
        ("Of ${var:table}", "Of ${var:tables}", "p.yaml:7:68: `tables` is no text"),
        ("{mask: null, class: pii}", "text", "p.yaml:7:24: this would take `mask` away"),
        ("shared/base.yaml", "shared/none.yaml", "p.yaml:2:10: there is no file"),
        ("shared/base.yaml", "../base.yaml", "lies outside the project"),
        ("shared/base.yaml", "p.yaml", "in a cycle: p.yaml -> p.yaml"),
        ("extends:", "extend:", "did you mean `extends`?"),
    ],
)
def test_a_mistake_is_shown_in_the_file_that_holds_it(shop, old, new, said):
    shop.write(
        "p.yaml",
        SHOP.replace(old, new)
        if old != "extends:"
        else "pipeline: p\nextend: a\nstages: {s: {transform: select 1}}",
    )
    assert any(said in each for each in problems(shop)), problems(shop)


@pytest.mark.parametrize("value", ['"${var:v%d}${var:v%d}"', '["${var:v%d}", "${var:v%d}"]'])
def test_variables_that_multiply_are_refused(project, value):
    variables = "".join(f"\n  v{n}: {value % (n + 1, n + 1)}" for n in range(28))
    project.write("p.yaml", f"pipeline: p\nvars:{variables}\n  v28: x\ntags: ${{var:v0}}\nstages: {{}}")
    assert "over the limit" in problems(project)[0]


def test_the_schema_allows_reuse_and_is_strict_without_it():
    validator = jsonschema.Draft202012Validator(json_schema(Pipeline))
    copies = "pipeline: p\nstages: {'s${var:n}': {for_each: {n: [1]}, transform: select 1}}"
    assert [validator.is_valid(yaml.safe_load(each)) for each in (BASE, SHOP, copies)] == [True] * 3
    for wrong in (
        SHOP.replace("description", "descr"),
        "pipeline: p",
        "pipeline: p\nstages: {s: {acquire: {}}}",
    ):
        assert not validator.is_valid(yaml.safe_load(wrong))


@pytest.mark.parametrize(
    ("base", "own"),
    [
        ('{email: "${var:secret}"}', "{email: {type: text, required: true}}"),
        ('"${var:masked}"', "{n: integer}"),
        ("{email: {type: text, mask: hash}}", '"${var:plain}"'),
    ],
)
def test_a_variable_cannot_take_a_mask_away_unseen(project, base, own):
    variables = (
        'vars: {secret: {type: text, mask: hash}, masked: {email: "${var:secret}"}, plain: {n: integer}}'
    )
    project.write(
        "bases/b.yaml", f"{variables}\nstages: {{s: {{acquire: {{object: a.csv}}, columns: {base}}}}}"
    )
    project.pipeline(f"s: {{columns: {own}}}", header="extends: bases/b.yaml")

    assert "they could lose a mask" in project.problems()[0]


def test_a_copy_may_be_given_other_keys_of_its_verb(project):
    copies = '${var:n}: {for_each: {n: [a, b]}, acquire: {object: "${var:n}.csv", read: {decimal: ","}}}\n'
    project.pipeline(copies + "b: {acquire: {object: other.csv}}")
    acquire = project.plan().stages["b"].definition.acquire
    assert (acquire.object, acquire.read.decimal) == ("other.csv", ",")

    project.pipeline(copies + "b: {transform: select 1 as n}")
    assert "there is already a stage `b`" in project.problems()[0]
