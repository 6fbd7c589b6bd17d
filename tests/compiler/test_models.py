"""What `models` expands to, and how it joins the other stages, for graphs that a test makes up."""

import pytest

from patternops_core.contracts.model_project import ProjectGraph, ProjectNode
from patternops_core.contracts.plan import Table
from patternops_core.contracts.provider import ProjectProvider
from patternops_core.registry import providers
from patternops_core.runtime.local import run_locally
from patternops_core.runtime.request import RunRequest
from patternops_core.services.project.selection import select_stages

PROFILE = """
    profiles:
      dev:
        connections:
          wh: {type: sql, url: "postgresql://a@warehouse/db", max_concurrent: 2}
          reader: {type: sql, url: "postgresql://b@warehouse/db"}
          other: {type: sql, url: "postgresql://a@elsewhere/db"}
        projects: {shop: drawn}
        leave_out: [slow]
"""
LOAD = "rows: {transform: select 1 as n}\nloaded: {publish: {dataset: rows, to: wh, object: s.raw, write: replace}}\n"
MARTS = "marts: {models: shop}\n"


class Drawn:
    """A project whose graph is given."""

    connection, drawing = "wh", None

    def __init__(self, options, site):
        self.stamp = self.builder = options  # Compiling asks for neither.

    def graph(self, view):
        return self.drawing, "stamp"


@pytest.fixture
def draw(project, monkeypatch):
    monkeypatch.setattr(providers, "_registered", {})
    providers.register(ProjectProvider(name="drawn", summary="", factory=f"{__name__}:Drawn"))
    project.write("patternops.yaml", PROFILE)

    def draw(stages, hooks=(), header="", **nodes):
        graph = ProjectGraph(
            nodes={
                key: ProjectNode(**{"name": key, "package": "shop", **node}) for key, node in nodes.items()
            },
            start_hooks=hooks,
            end_hooks=hooks,
            outline="",
            threads=1,
        )
        monkeypatch.setattr(Drawn, "drawing", graph)
        project.pipeline(stages, header=header)
        return project

    return draw


def model(table, *parents, **more):
    place = table and Table(database="db", schema_name="s", name=table)
    return {"kind": "model", "selected": bool(table), "table": place, "parents": parents, **more}


def source(table, **more):
    return model(table, kind="source", selected=False, **more)


def check(*parents):
    return {"kind": "test", "selected": True, "parents": parents, "tested": next(iter(parents), None)}


def waits(plan):
    return {name: set(each.waits_for) for name, each in plan.stages.items() if name != "rows"}


def test_stages_wait_for_the_writers_of_their_tables_through_models_that_are_not_built(draw):
    plan = draw(
        LOAD
        + MARTS
        + "same_server: {acquire: {from: reader, object: S.B}}\n"
        + "other_server: {acquire: {from: other, object: s.b}}\n"
        + "last: {transform: select 1 as n, after: [marts]}\n",
        raw=source("raw"),
        seed=model("seeded", kind="seed"),
        seeded=source("seeded"),
        unselected=model("u", "raw", selected=False),
        a=model("a", "unselected", "seeded"),
        pasted=model(None, "a"),
        b=model("b", "pasted"),
    ).plan()

    assert waits(plan) == {
        "loaded": {"rows"},
        "seed": set(),
        "a": {"loaded", "seed"},
        "b": {"a"},
        "same_server": {"b"},
        "other_server": set(),
        "last": {"seed", "a", "b"},
    }
    a = plan.stages["a"]
    assert ([*map(str, a.model.reads)], [*map(str, a.model.behind)]) == (["s.u", "s.seeded"], ["s.raw"])
    assert (a.pool.slots, plan.stages["same_server"].may_inherit_classes) == (2, True)


def test_each_test_goes_to_a_stage_that_comes_after_all_that_it_reads(draw):
    plan = draw(
        MARTS + "taken: {acquire: {from: wh, object: s.a}}\n",
        raw=source("raw", freshness="new"),
        unread=source("unread"),
        a=model("a", "raw"),
        b=model("b", "a"),
        c=model("c", "raw"),
        pasted=model(None, "c"),
        d=model("d", "pasted"),
        of_source=check("raw"),
        of_pasted=check("pasted"),
        to_later=check("a", "b"),
        to_sibling=check("c", "a"),
        of_unread=check("unread"),
        unit=check("b") | {"kind": "unit_test"},
    ).plan()

    models = {name: each.model for name, each in plan.stages.items() if each.model}
    assert {name: ([*each.checks_before], [*each.checks_after]) for name, each in models.items()} == {
        "a": (["dbt.of_source", "dbt.freshness_raw"], []),
        "b": (["dbt.unit_unit"], ["dbt.to_later"]),
        "c": (["dbt.of_source", "dbt.freshness_raw"], ["dbt.to_sibling"]),
        "d": (["dbt.of_pasted"], []),
        "marts_end": (["dbt.of_unread"], []),
    }
    assert {name: waits(plan)[name] for name in ("c", "taken", "marts_end")} == {
        "c": {"a"},
        "taken": {"a", "b"},
        "marts_end": {"b", "d"},
    }


def test_an_acquire_waits_for_a_test_that_was_written_for_no_one_model(draw):
    stages = MARTS + "taken: {acquire: {from: wh, object: s.a}}\n"
    plan = draw(stages, a=model("a"), b=model("b", "a"), both=check("a", "b") | {"tested": None}).plan()

    assert waits(plan)["taken"] == {"a", "b"}


def test_hooks_run_around_whichever_models_are_chosen_or_left(draw):
    nodes = {"a": model("a"), "b": model("b", "a", tags=["slow"]), "c": model("c", "b"), "d": model("d")}
    plan = draw(MARTS, hooks=["grant"], **nodes).plan()

    assert plan.left_out.keys() == {"b", "c"}
    assert waits(plan) == {
        "marts_start": set(),
        "a": {"marts_start"},
        "d": {"marts_start"},
        "marts_end": {"a", "d"},
    }
    assert select_stages([plan], ["d"]) == {"p": ["marts_start", "d", "marts_end"]}
    assert select_stages([plan], ["marts"]) == {"p": list(plan.stages)}


def test_any_node_gets_a_valid_name_of_its_own_and_can_be_followed(draw):
    names = {"a": "Orders", "b": "2nd", "c": "x" * 70, "d": "twin", "e": "twin", "f": "marts"}
    nodes = {key: model(key, name=name, package=key) for key, name in names.items()}
    project = draw(MARTS, **nodes)
    project.pipeline("s: {transform: select 1 as n}", name="q", header="schedule: {after: [p.orders]}")

    made = list(project.plan().stages)
    assert [*made[:2], len(made[2]), *made[3:]] == ["orders", "model_2nd", 63, "d_twin", "e_twin", "marts"]
    assert project.plan("q").upstream_pipelines == {"p"}


@pytest.mark.parametrize(
    ("stages", "problem"),
    [
        ("marts: {models: shpo}", "3:19: unknown project `shpo`; did you mean `shop`?"),
        (
            "marts: {models: shop, columns: {n: text}}",
            "3:25: the project owns these tables, so `models` takes no",
        ),
        (
            "marts: {models: {project: shop, select: a, selector: b}}",
            "give `selector`, or `select` and `exclude`",
        ),
        (MARTS + "again: {models: shop}", "4:19: the stage `a` for the model `a` is made by `marts` too"),
        (MARTS + "a: {transform: select 1 as n}", "4:3: `marts` makes a stage of this name"),
        (
            MARTS + "s: {transform: from a}",
            "`a` builds a table in its project's warehouse; acquire that table",
        ),
        (MARTS + LOAD.replace("s.raw", "s.a"), "the project builds this table, as `a`"),
        ("marts: {models: shop, policy: {on_failure: pass_through}}", "3:46: `pass_through` needs one input"),
        (
            MARTS + LOAD.replace("transform: select 1 as n", "acquire: {from: wh, object: s.a}"),
            "stages wait for each other in a cycle",
        ),
    ],
)
def test_refusals_point_at_what_was_written(draw, stages, problem):
    (found,) = draw(stages, raw=source("raw"), a=model("a", "raw")).problems()
    assert problem in found


def test_a_deferring_run_does_not_build_the_other_profiles_tables(draw):
    project = draw(MARTS, a=model("a"))
    project.write(
        "patternops.yaml", PROFILE.replace("dev:", "dev: &dev") + "      prod: *dev\n    default: dev\n"
    )

    (result,) = run_locally(project.plan(), RunRequest(run_id="r", defer="prod")).stages.values()
    assert "`prod` builds the project `shop` in the same place" in result.error


def test_a_scheduled_microbatch_model_must_say_what_becomes_of_missed_windows(draw):
    header = 'schedule: {cron: "@daily", window: day}'
    (found,) = draw(MARTS, header=header, a=model("a", materialized="microbatch")).problems()
    assert "add `catch_up`" in found
