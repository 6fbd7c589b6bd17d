"""What `plan` says of published tables, and of what reaches a destination."""

import pytest

from tests.support.planning import (
    FILES,
    PUBLISHED,
    TARGET,
    changes,
    edit,
    in_target,
    planned,
    refused_alike,
    with_source,
)


@pytest.fixture(autouse=True)
def _source(project):
    with_source(project)


def test_a_published_table_is_altered_as_planned(project):
    project.pipeline(PUBLISHED)
    project.complete()
    edit(project, "n: integer", 'n: "decimal(30,2)", town: {type: text, was: city}')
    edit(project, "s.* from", "s.*, 1 as one from")

    found = planned(project)

    assert changes(project) == {"p.s": "changed", "p.t": "changed", "p.out": "affected"}
    assert found["p.s"].stored_rows == "migrated"
    assert found["p.out"].publication.alterations.model_dump() == {
        "creates": False,
        "dropped_indexes": (),
        "added": {"one": "integer"},
        "renamed": {"city": "town"},
        "widened": {"n": "decimal(30,2)"},
    }
    project.complete()
    assert in_target(project, "select name from pragma_table_info('t')") == [
        ("id",),
        ("n",),
        ("town",),
        ("one",),
    ]
    assert changes(project) == {}


def test_a_destination_that_cannot_be_reached_is_judged_by_the_dataset(project, monkeypatch):
    project.write("patternops.yaml", "profiles: {dev: {connections: {db: {type: sql, url: '${env:DB}'}}}}")
    monkeypatch.setenv("DB", "sqlite:///out/d.db")
    project.pipeline(PUBLISHED)
    project.complete()
    monkeypatch.delenv("DB")
    edit(project, "s.* from", "s.*, 1 as one from")

    found = planned(project)["p.out"]

    assert (found.change, found.publication.alterations.added) == ("affected", {"one": "integer"})
    assert "receipts" in found.unknown[0]


def test_the_table_and_its_receipts_refuse_as_in_a_run(project):
    project.pipeline(f"s: {{{FILES}}}\nout: {{publish: {{dataset: s, to: db, object: t, write: append}}}}")
    project.complete()

    project.pipeline(f"r: {{{FILES}}}\nout: {{publish: {{dataset: r, to: db, object: t, write: append}}}}")
    assert "may double them" in refused_alike(project, "out")

    project.pipeline(
        f"s: {{{FILES}}}\nt: {{transform: select city as n from s}}\nout: {{publish: {{dataset: t, to: db, object: t, write: replace}}}}"
    )
    assert "would not keep values of type text" in refused_alike(project, "out")


def test_a_table_with_values_that_are_masked_now_is_refused(project):
    project.pipeline(
        "s: {acquire: {object: in/1.csv}}\nout: {publish: {dataset: s, to: db, object: t, write: append}}"
    )
    project.complete()
    edit(project, "1.csv}", "1.csv}, columns: {city: {type: text, mask: hash}}")

    assert "in the clear" in refused_alike(project, "out")


def test_a_class_that_newly_reaches_a_destination_is_named(project):
    project.write("patternops.yaml", TARGET % ", cleared: [pii]")
    project.pipeline(PUBLISHED)
    project.complete()
    edit(project, "n: integer", "n: integer, city: {type: text, class: pii}")

    assert planned(project)["p.out"].publication.new_classes == {"city": ("pii",)}
    assert "`city`, classified as pii, newly reaches `db: t`" in project.cli("plan").stdout
    project.complete()
    assert planned(project)["p.out"].publication.new_classes == {}


@pytest.mark.parametrize("source", [FILES, "acquire: {object: in/1.csv}"])
def test_personal_data_that_a_run_has_found_is_refused_at_a_destination(project, source):
    project.write("in/1.csv", "id,mail\n1,ada@example.com\n2,bob@example.com\n")
    project.pipeline(
        f"s: {{{source}}}\nt: {{transform: select id from s}}\nout: {{publish: {{dataset: t, object: t.csv}}}}"
    )
    project.complete()
    edit(project, "select id", "select *")

    assert planned(project)["p.out"].publication.new_classes == {"mail": ("pii",)}
    assert "look like personal data" in refused_alike(project, "out")
