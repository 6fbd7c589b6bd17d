"""Under `per`, an API may answer with empty lists where access is lost."""

import pytest

from tests.providers.http.test_children import CHANGES, asked, family, serve, write_parents
from tests.support.api import Reply, rows

KEYED = "write: {mode: merge, key: [parent_id, id]%s}"


def stored(project):
    return project.column("select id from p.s order by id")


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        ({"acquire": CHANGES}, "paid"),
        ({"acquire": CHANGES}, "open"),
        ({"acquire": CHANGES, "stage": KEYED % ""}, "paid"),
        ({"acquire": CHANGES, "name": "orders/{id}/items.csv"}, "paid"),
        ({}, "open"),
        ({"stage": KEYED % ", missing: delete"}, "open"),
        ({"stage": "write: {mode: history, key: id}"}, "open"),
        ({"stage": "columns: {day: date}, write: {mode: window, column: day}"}, "open"),
    ],
    ids=["all changed", "one changed", "merge", "files", "replace", "missing", "history", "window"],
)
def test_empty_answers_alone_remove_no_children(project, api, keys, first):
    def answer(*ids):
        records = [{"id": each, "day": "2024-05-01"} for each in ids]
        return "\n".join(["id", *map(str, ids)]).encode() if "name" in keys else records

    family(project, api, "checkpoint_every: 0", **keys)
    serve(api, {"a": answer(1), "b": answer(2)})
    write_parents(project, a="open", b="open")
    project.complete(window="2024-05-01")
    write_parents(project, a=first, b="paid")

    api.answer = lambda request: answer()
    assert "allow_empty" in project.error(window="2024-05-01", run_id="r")
    assert stored(project) == [1, 2]

    serve(api, {"a": answer(1), "b": answer(2, 3)})
    project.complete(window="2024-05-01", run_id="r")
    assert stored(project) == [1, 2, 3]


def test_a_parent_may_lose_its_last_child_while_another_still_has_its_own(project, api):
    family(project, api, acquire=CHANGES)
    serve(api, items := {"a": rows(1), "b": rows(2)})
    write_parents(project, a="open", b="open")
    project.complete()

    items["b"] = []
    write_parents(project, a="open", b="void")
    project.complete()
    assert (stored(project), asked(project, api)) == ([1], [])

    items["a"] = []
    write_parents(project, a="void", b="void")
    assert "--yes" in project.error()
    project.cli("run", "p.yaml", "--yes")
    assert (stored(project), asked(project, api)) == ([], [])


@pytest.mark.parametrize("has_run", [True, False])
def test_new_parents_are_asked_for_again_if_nothing_shows_that_there_was_access(project, api, has_run):
    family(project, api, acquire=CHANGES, stage="columns: {id: integer}")
    items = {"a": rows(1), "b": rows(2)}
    if has_run:
        serve(api, items)
        write_parents(project, a="open")
        project.complete()
    write_parents(project, a="open", b="open")
    api.answer = lambda request: []
    project.complete()

    serve(api, items)
    project.complete()

    assert stored(project) == [1, 2]


@pytest.mark.parametrize("status", [403, 404])
def test_a_stored_parent_that_has_gone_does_not_fail_a_new_one_with_no_children(project, api, status):
    family(project, api, acquire=CHANGES)
    serve(api, items := {"a": rows(1), "b": rows(2)})
    write_parents(project, a="open", b="open")
    project.complete()

    items |= {"b": Reply(status=status), "c": []}
    write_parents(project, a="open", b="open", c="open")
    project.complete()

    assert (stored(project), asked(project, api)) == ([1, 2], [])
