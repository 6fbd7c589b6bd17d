"""The site of a project whose last run was retried and then failed, with markup wherever a user can write."""

import itertools
import json
import random
import shlex

import pytest

from patternops_core.compiler.project import compile_path
from patternops_core.documentation import graph
from patternops_core.documentation.charts import chart
from patternops_core.documentation.rendering import run_file
from patternops_core.documentation.site import write_site
from tests.support.browser import CHROMIUM, open_page
from tests.support.pages import Page
from tests.support.project import Project

MARKUP = "\"'></title></svg><img src=x onerror=alert(1)>"
RUN_ID = f"-../{MARKUP}"
CODE = f"""
    from patternops_core import TransientError

    def orders(context):
        if context.run_id != "first" and context.attempt == 1:
            raise TransientError({MARKUP!r} + " `<u>` \\u202e")
        amounts = [5, 6, 7] if context.run_id == "first" else [5, -987654, -3]
        return [dict(amount=each, email="ann@x.org") for each in amounts]
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project, text = Project(tmp_path_factory.mktemp("site")), json.dumps(MARKUP)
    project.code(CODE, "profiles: {a: {connections: {db: {type: sql, url: 'postgresql://u:hunter2@h/d'}}}}")
    project.pipeline(
        f"""
        received:
          description: {text}
          use: orders
          columns:
            amount: {{type: integer, min: 0, term: Net revenue, description: {text}}}
            email: {{type: text, class: pii, mask: hash, term: {text}}}
          checks: {{plain: "email <> '<script>'"}}
        total: {{transform: "select amount as copied, '<script>' as tag from received"}}
        """,
        header=f"description: {text}\nowner: {text}\nparameters: {{x: {{type: text, default: {text}}}}}",
    )
    project.pipeline(
        """
        file: {acquire: {object: "<img src=x>.csv"}}
        sent: {publish: {dataset: p.total, to: db, object: t, write: replace}}
        """,
        name="q",
    )
    project.complete(run_id="first")
    project.run(run_id=RUN_ID)
    write_site(project.root / "site", compile_path(project.root))
    return project


def page(project, name):
    return Page((project.root / "site" / name).read_text())


def test_the_run_page_says_what_failed_why_each_attempt_and_what_was_decided(project):
    text = page(project, run_file("p", RUN_ID)).text

    assert "received failed after 2 attempts Why 2 of 3 rows were quarantined (amount.min: 2)" in text
    assert "What the policy decided halt the same rows would breach again" in text
    assert f"failed, saying: {MARKUP} <u> \\u202e retry the error is transient; retry 1 of 3" in text
    assert "2 of 3 rows quarantined amount.min 2" in text
    assert "It did not run: it reads received, which failed." in text
    assert "Profile of the 1 row that passed" in text
    assert f"$x {MARKUP}" in text


def test_the_command_on_the_page_shows_the_quarantined_rows(project):
    text = page(project, run_file("p", RUN_ID)).text
    command = text[text.index("patternops quarantine") :].partition(" --profile a")[0]

    assert "-987654" in project.cli(*shlex.split(command)[1:]).stdout


def test_the_pipeline_page_has_columns_lineage_checks_policies_and_history(project):
    text = page(project, "pipelines/p.html").text

    assert "text pii hash" in text
    assert "copied Net revenue" in text
    assert "integer received.amount db: t (copied) 0 3 5 to 7" in text
    assert "Retries 3, exponential from 2 s Quarantine limit 50% On failure halt" in text
    assert "plain email <> '<script>' quarantine" in text
    assert "received: amount.min 2" in text
    assert "Net revenue p.received.amount" in page(project, "index.html").text
    assert "It has not run yet." in page(project, "pipelines/q.html").text


def test_a_stage_lists_its_versions(tmp_path):
    project = Project(tmp_path)
    project.pipeline("s: {transform: select 1 as n}")
    for run_id in ("monday", "<tuesday>"):
        project.complete(run_id=run_id)
    project.cli("docs", "--to", "site")
    table = (project.root / "site/pipelines/p.html").read_text().partition('class="versions')[2]
    assert table.index("&lt;tuesday&gt;") < table.index("monday")


def test_a_row_quarantined_for_two_reasons_counts_once_in_the_chart(tmp_path):
    project = Project(tmp_path)
    project.pipeline("s: {transform: select 1 as n, checks: {one: n > 1, two: n > 2}}")
    project.run()

    charts = chart(project.history())
    assert charts.most_quarantined == 1
    assert [charts.height(charts.bars[0], each) for each in charts.reasons] == [50, 50]


def test_text_stays_text_every_link_stays_in_the_site_and_no_value_is_shown(project):
    site = project.root / "site"
    files = list(site.rglob("*.html"))
    assert len(files) == 5
    for file in files:
        html = file.read_text()
        parsed = Page(html)
        assert not {tag for tag, _ in parsed.tags} & {"img", "script", "u"}
        assert not [name for _, attributes in parsed.tags for name in attributes if name.startswith("on")]
        assert not [each for each in ("987654", "ann@x.org", "hunter2", "\u202e") if each in html]
        for target, _, anchor in (link.partition("#") for link in parsed.links):
            path = (file.parent / target).resolve() if target else file
            assert path.is_relative_to(site)
            assert path.exists()
            assert not anchor or f'id="{anchor}"' in path.read_text()
    assert page(project, "pipelines/p.html").text.count(MARKUP) >= 6


def test_writing_again_drops_old_pages_and_never_takes_over_a_folder(project, tmp_path):
    assert project.json("docs", "--to", str(tmp_path))["runs"] == 2
    (tmp_path / "mine.html").write_text("kept")

    assert project.json("docs", "--to", str(tmp_path), "--runs", "1")["runs"] == 1
    assert [*tmp_path.glob("runs/*/*")] == [tmp_path / run_file("p", RUN_ID)]
    assert (tmp_path / "mine.html").exists()
    assert "holds something else" in project.cli("docs", "--to", ".", status=2).stderr


def test_run_ids_that_look_alike_have_files_of_their_own():
    assert len({run_file("p", each).lower() for each in ("a", "A", "a/", "é", "..", "a" * 512)}) == 6


@pytest.mark.parametrize("seed", range(5))
def test_boxes_never_overlap_and_edges_lead_to_the_right(tmp_path, seed):
    chance, project = random.Random(seed), Project(tmp_path)
    after = {
        f"s{n}": [f"s{each}" for each in chance.sample(range(n), min(n, chance.randrange(3)))]
        for n in range(15)
    }
    project.pipeline(
        "\n".join(
            f"{name}: {{acquire: {{object: {name}.csv}}, after: {each}}}" for name, each in after.items()
        )
    )

    drawn = graph.draw(project.plan())
    boxes = {box.key: box for box in drawn.boxes}
    assert all(boxes[earlier].x < boxes[name].x for name in after for earlier in after[name])
    assert all(graph.HEIGHT / 2 <= box.middle <= drawn.height - graph.HEIGHT / 2 for box in drawn.boxes)
    for one, other in itertools.combinations(drawn.boxes, 2):
        assert one.x != other.x or abs(one.middle - other.middle) > graph.HEIGHT


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_phone_gets_from_the_index_to_the_failure_with_no_network(project):
    with open_page(width=390) as browser:
        asked = []
        browser.on("request", lambda request: asked.append(request.url))
        browser.goto((project.root / "site/index.html").as_uri())
        for link in ("p.received", "p"):
            browser.get_by_role("link", name=link, exact=True).first.click()
            browser.wait_for_load_state()
            assert browser.evaluate("document.documentElement.scrollWidth") == 390

    assert [url.rpartition("/site/")[2] for url in asked] == [
        "index.html",
        run_file("p", RUN_ID),
        "pipelines/p.html",
    ]
