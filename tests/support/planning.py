"""Pipelines and helpers for the tests of `plan`."""

import sqlite3
from contextlib import closing

from patternops_core.services.plan.planner import plan_path

TARGET = "profiles: {dev: {connections: {db: {type: sql, url: 'sqlite:///out/d.db'%s}}}}\n"
FILES = 'acquire: {object: "in/*.csv", incremental: files}'
KEPT = f"""
    s: {{{FILES}, columns: {{n: integer}}}}
    t:
      transform: {{sql: "select id, n, city, length(city) as size from s", incremental: {{changes: s}}}}
      write: {{mode: merge, key: id}}
    last: {{transform: select id from t}}
"""
PUBLISHED = f"""
    s: {{{FILES}, columns: {{n: integer}}}}
    t: {{transform: "select s.* from s"}}
    ids: {{transform: select id from t}}
    out: {{publish: {{dataset: t, to: db, object: t, write: {{mode: merge, key: id, missing: keep}}}}}}
"""


def with_source(project):
    project.write("in/1.csv", "id,n,city\n1,5,Oslo\n2,6,Rome\n")
    project.write("patternops.yaml", TARGET % "")


def in_target(project, *statements):
    with closing(sqlite3.connect(project.root / "out/d.db")) as database, database:
        return [row for each in statements for row in database.execute(each).fetchall()]


def tree(project):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns)
        for path in project.root.rglob("*")
    }


def planned(project, file=""):
    """Plan, and insist that no file has changed."""
    before = tree(project)
    found = plan_path(project.root / file, None).datasets
    assert tree(project) == before
    return found


def changes(project, file=""):
    return {name: each.change for name, each in planned(project, file).items() if each.change != "none"}


def edit(project, old, new, file="p.yaml"):
    text = (project.root / file).read_text()
    assert old in text
    project.write(file, text.replace(old, new))


def said(found):
    return " | ".join([*found.reasons, found.fix or ""])


def refused_alike(project, stage):
    """Give the refusal, once the run has failed with the same words."""
    found = planned(project)[f"p.{stage}"]
    error = project.error(stage)
    assert found.change == "refused"
    assert error.startswith(found.reasons[0])
    assert error.endswith(found.fix)
    return error
