import pytest

from patternops_core.compiler.project import compile_path
from patternops_core.contracts.plan import Plan

KNOWN = "s: {acquire: {object: a.csv}, columns: {id: integer, email: {type: text, class: pii}, pin: {type: text, mask: drop}}, other_columns: drop}\n"


def test_the_graph_comes_from_what_stages_read(project):
    project.pipeline("""
        out: {publish: {dataset: joined, object: out/a.csv}}
        joined:
          transform: with left_ as (select * from A) select * from left_, p.b where id in (select id from c)
        a: {acquire: {object: a.csv}, checks: {known: {references: {column: id, in: b.id}}}}
        b: {transform: with a as (select 1 as id) select * from a}
        c: {acquire: {object: a.csv}, after: a}
    """)

    plan = project.plan()

    assert {name: stage.waits_for for name, stage in plan.stages.items()} == {
        "b": [], "a": ["b"], "c": ["a"], "joined": ["a", "b", "c"], "out": ["joined"],
    }  # fmt: skip
    assert list(plan.stages) == ["b", "a", "c", "joined", "out"]
    assert Plan.model_validate_json(plan.model_dump_json(exclude_unset=True)) == plan


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select 1; select 2", "second statement"),
        ("delete from s", "not a SELECT"),
        ("copy s to 'a.csv'", "not a SELECT"),
        ("select 1 into t", "can only read"),
        ("select * from (describe s)", "can only read"),
        ("select * from read_csv('a.csv')", "only table functions"),
        ("select (select count(*) from s, lateral read_text('a'))", "only table functions"),
        ("select * from query('select 1')", "only table functions"),
        ("select * from 'a.csv'", "is a file name"),
        ("select * from information_schema.tables", "unknown pipeline"),
        ("select random()", "`random()` gives other rows"),
        ("select uuid()", "gives other rows"),
        ("select * from s using sample 10", "sampling"),
        ("select * from (select id from s limit 1) order by id", "LIMIT without ORDER BY"),
        ("select distinct on (id) * from s", "DISTINCT ON without"),
        ("select getvariable('_key_inner')", "depends on the engine"),
        ("select $_key_inner", "needs a name"),
        ("select $nope", "unknown parameter `$nope`"),
        ("select * from ss", "did you mean `s`"),
        ("select * from s__quarantine", "unchecked"),
        ("select emial from s", "did you mean `email`"),
        ("select pin from s", "unknown column `pin`"),
        ("select id from s where s.nope > 0", "unknown column `s.nope`"),
        ("with c as (select id from s) select email from c", "unknown column `email`"),
        ("select * from s a, s b", "more than one column"),
        ("select from where", "does not parse"),
        ("select " + "(" * 3000 + "1" + ")" * 3000, "nested too deeply"),
    ],
    ids=lambda text: text[:40],
)
def test_sql_that_is_not_one_repeatable_select_of_stages_is_refused(project, sql, expected):
    project.pipeline(f"{KNOWN}t:\n  transform: |\n    {sql}")

    problem = project.problems()[0]

    assert problem.startswith("6:")
    assert expected in problem


@pytest.mark.parametrize(
    "sql",
    [
        "from s",
        "select id * 2 as twice, twice + 1 as more from s where twice > 0 order by more limit 1;",
        "select id, _run_id as run, _source as origin from s",
        "select list_transform([id], x -> x + id) as a, [y for y in [1, 2]] as b from s",
        "select t.n, key from s, unnest([1, 2]) as t(n), json_each('{}')",
        "select p.s.id, {'a': id}.a as b, email.upper() as c from p.s",
        "with recursive r(n) as (select 1 union all select n + 1 from r where n < 3) select n from r",
        "select id from s a where exists (select 1 from s b where b.id = a.id) qualify row_number() over w = 1 window w as (order by id)",
        "select * from s a join s b using (id, email)",
        "select id from s union all select id from s order by id limit 2",
        "select * from (values (1, 'a')) v(n, t)",
        "select extract(day from now()) as d, interval 1 day as i, sum(id) filter (where id > 0) as n from s",
        "select * from s pivot (count(*) for id in (1, 2))",
        "select a.id from (s a join s b on a.id = b.id) -- why not",
    ],
)
def test_valid_sql_is_accepted_and_runs(project, sql):
    project.write("a.csv", "id,email,pin\n1,a@example.com,1234\n")
    project.pipeline(f"{KNOWN}t:\n  transform: |\n    {sql}")

    project.complete()


@pytest.mark.parametrize(
    ("scalar", "position"),
    [
        ("select id, nope from s", "5:27"),
        ("\"select 'it''s \\\"x\\\"' as a, nope from s\"", "5:44"),
        (">-\n    select id,\n\n      nope from s", "8:9"),
        ("{sql_file: q.sql}", "3:3"),
    ],
)
def test_an_error_in_sql_points_at_the_word_however_it_is_quoted(project, scalar, position):
    project.write("q.sql", "-- A comment.\nselect\n  nope from s")
    project.pipeline(f"{KNOWN}t:\n  transform: {scalar}")

    assert [problem.partition(": ")[0] for problem in project.problems()] == [position]


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("{description: x}", "has no verb"),
        ("{transform: select 1, acquire: {object: a.csv}}", "one verb"),
        ("{transform: select 1, inputs: [s]}", "only a `use` stage"),
        ("{transform: select 1, after: [nope]}", "unknown stage `nope`"),
        ("{transform: select * from t}", "cycle"),
        ("{transform: {sql_file: nope.sql}}", "no file `nope.sql`"),
        ("{use: nope}", "no stage is registered"),
        ("{acquire: {from: nope, object: a.csv}}", "unknown connection"),
        ("{acquire: {object: a.xls}}", "not supported"),
        ("{publish: {dataset: s, object: b.csv}}", "`email` is `pii`"),
        ("{transform: select 1 as a, columns: {b: text}}", "lacks the declared column `b`"),
        ("{transform: select 1 as a, policy: {on_failure: pass_through}}", "needs one input"),
        ("{transform: select 1 as a, columns: {a: {type: integer, min: 1.5}}}", "not of type integer"),
        ("{transform: select 1 as a, columns: {a: {type: integer, min: 2, max: 1}}}", "above `max`"),
        ("{transform: select 1 as a, columns: {a: {type: text, pattern: '(?=x)'}}}", "look-around"),
        ("{transform: select 1 as a, columns: {a: {type: text, pattern: '['}}}", "regular expression"),
        ("{transform: select 1 as a, checks: {c: b > 0}}", "unknown column `b`"),
        ("{transform: select 1 as a, checks: {c: 'a <> all([2])'}}", "use IN, or list_contains()"),
        ("{transform: select 1 as a, checks: {c: sum(a) > 0}}", "condition on one row"),
        ("{transform: select 1 as a, checks: {c: {on_fail: warn}}}", "exactly one of"),
        (
            "{transform: select 1 as a, checks: {c: {row_count: {min: 1}, on_fail: quarantine}}}",
            "whole batch",
        ),
        (
            "{transform: select 1 as a, checks: {c: {references: {column: a, in: s.pin}}}}",
            "masked with `drop`",
        ),
        (
            "{transform: select 1 as a, checks: {c: {references: {column: a, in: s.di}}}}",
            "unknown column `di`",
        ),
    ],
)
def test_a_stage_that_cannot_work_is_refused(project, stage, expected):
    project.pipeline(f"{KNOWN}t: {stage}")

    (problem,) = project.problems()

    assert problem.startswith("4:")
    assert expected in problem


def test_a_publish_may_not_overwrite_a_source(project):
    project.pipeline("s: {acquire: {object: '*.csv'}}\nt: {publish: {dataset: s, object: copy.csv}}")

    assert "overwrite" in project.problems()[0]


def test_a_scheduled_pipeline_needs_defaults_of_the_right_type(project):
    header = "schedule: {cron: '@daily'}\nparameters: {a: integer, b: {type: date, default: soon}}"
    project.pipeline("s: {transform: select 1}", header=header)

    first, second = project.problems()

    assert "add a `default`" in first
    assert "not of type date" in second


def test_a_stages_policy_overrides_the_pipelines_key_by_key(project):
    header = "policy: {retry: {max: 5, delay: 1h}, timeout: 1m}"
    project.pipeline("s: {transform: select 1, policy: {retry: {max: 0}}}", header=header)

    policy = project.plan().stages["s"].policy

    assert (policy.max_retries, policy.delay.seconds, policy.max_delay.seconds, policy.timeout.seconds) == (
        0,
        3600,
        3600,
        60,
    )


def test_other_pipelines_are_found_by_name_and_their_columns_are_known(project):
    project.write("patternops.yaml", "")
    project.write("deep/any_name.yml", f"pipeline: up\nstages:\n  {KNOWN}")
    project.pipeline("t: {transform: select nope from up.s}")

    assert "unknown column `nope`" in project.problems()[0]


def test_duplicate_names_and_cycles_between_pipelines_spoil_only_their_own_files(project):
    project.pipeline("s: {transform: select * from b.s}", name="a")
    project.pipeline("s: {transform: select 1}", name="b", header="schedule: {after: [a.s]}")
    project.pipeline("s: {transform: select * from a.s}", name="reader")
    twin = project.pipeline("s: {transform: select 1}", name="twin")
    project.write("twin_copy.yaml", twin.read_text())
    project.write("elsewhere/far.yaml", project.pipeline("s: {transform: select 1}", name="far").read_text())

    compiled = compile_path(project.root)

    assert [plan.name for plan in compiled.plans] == ["reader"]
    kinds = sorted(
        (path.stem, "a cycle" in str(error), "duplicate pipeline" in str(error))
        for path, error in compiled.errors.items()
    )
    assert kinds == [
        ("a", True, False),
        ("b", True, False),
        *((name, False, True) for name in ("far", "far", "twin", "twin_copy")),
    ]


def test_errors_suggest_the_name_that_is_meant(project):
    project.pipeline("s: {acquire: {object: a.csv}, columns: {rückgabe: date}}")
    assert "like `ruckgabe`" in project.problems()[0]
    project.pipeline("new: {was: old, transform: select 1 as n}\nt: {transform: select * from old}")
    assert "it is now called `new`" in project.problems()[0]
