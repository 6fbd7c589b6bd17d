"""What a run's page says of quarantined rows, tries and windows, and how it reads on a phone."""

import pytest

from patternops_core.compiler.project import compile_path
from patternops_core.documentation.rendering import render, run_file
from patternops_core.documentation.run_view import view_run
from patternops_core.documentation.site import write_site
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.runs.run_history import plan_without_stages, quarantine_excerpts, run_history
from tests.support.browser import CHROMIUM, open_page
from tests.support.pages import text_of
from tests.support.project import hashed

STAGE = """
    s:
      acquire: {object: in.csv}
      columns:
        n: {type: integer, min: 0}
        email: {type: text, class: pii, mask: hash}
        phone: {type: text, class: pii}
        town: %s
"""
SAMPLES = "profiles: {a: {samples: 2}}"
# The lowest contrast of any visible text against all that lies behind it, as WCAG 2 defines it.
CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = colours => {
    for (const colour of ["#fff", ...colours]) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(each => each / 255)
      .map(each => each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  return [...document.body.querySelectorAll("*")]
    .filter(each => each.checkVisibility() && [...each.childNodes].some(n => n.nodeType == 3 && n.data.trim()))
    .map(element => {
      const behind = [], box = element.tagName == "text" && element.parentNode.querySelector("rect");
      for (let at = element; at; at = at.parentElement) behind.unshift(getComputedStyle(at).backgroundColor);
      if (box) behind.push(getComputedStyle(box).fill);
      const ink = getComputedStyle(element)[box ? "fill" : "color"];
      const [low, high] = [luminance(behind), luminance([...behind, ink])].sort((a, b) => a - b);
      return [(high + 0.05) / (low + 0.05), element.outerHTML.slice(0, 80)];
    }).sort((a, b) => a[0] - b[0])[0];
}"""


def breach(project, rows=3, town="text"):
    lines = "".join(f"-{n},ann@x.org,555-0100,Leeds\n" for n in range(1, rows + 1))
    project.write("in.csv", f"n,email,phone,town\n{lines}")
    project.pipeline(STAGE % town)
    return project.run(run_id="r").stages["s"]


def with_rows(project, plan=None):
    """The page as the tab shows it."""
    plan = plan or project.plan()
    workspace = Workspace(plan.environment)
    history = run_history(workspace, plan, 1, among=["r"])
    (record,) = history.runs
    run = view_run(plan, history, record, quarantine_excerpts(workspace, plan, record))
    return text_of(render("run.html", plan=plan, run=run, root="", now=record.started_at))


def on_site(project, run_id="r"):
    write_site(project.root / "site", compile_path(project.root))
    return text_of((project.root / "site" / run_file("p", run_id)).read_text())


def test_file_line_and_reasons_are_listed_without_samples_and_bounded(project):
    breach(project, rows=25)

    text = with_rows(project)
    assert "File and line Reasons in.csv:2 n.min in.csv:3 n.min" in text
    assert "in.csv:21 n.min and 5 more" in text
    assert "Leeds" not in text
    assert b"Leeds" not in (project.root / ".patternops/state.db").read_bytes()
    assert "in.csv:2" not in on_site(project)


def test_the_sample_is_masked_and_loses_what_has_been_protected_since(project):
    project.write("patternops.yaml", SAMPLES)
    breach(project)

    text, email = with_rows(project), hashed("ann@x.org")
    assert f"Reasons n email town in.csv:2 n.min -1 {email} Leeds in.csv:3 n.min -2 {email} Leeds" in text
    assert "in.csv:4 n.min not sampled" in text
    assert not [each for each in ("ann@x.org", "555-0100") if each in text]
    assert "Leeds" not in on_site(project)

    for town in ("{type: text, class: pii}", "{type: text, mask: hash}"):
        project.pipeline(STAGE % town)
        assert "Reasons n email in.csv:2" in with_rows(project)
        assert "Leeds" not in with_rows(project)


def test_erasing_a_person_wipes_the_names_of_files_too(project):
    breach(project)

    project.cli("erase", "--column", "email", "--value", "ann@x.org", "--yes")

    assert b"in.csv:2" not in (project.root / ".patternops/state.db").read_bytes()


def test_a_run_stays_readable_when_its_stage_is_renamed_or_its_file_is_broken(project):
    project.write("patternops.yaml", SAMPLES)
    breach(project)
    project.pipeline((STAGE % "text").replace(" s:", " renamed:"))
    renamed = with_rows(project)
    file = project.write("p.yaml", "pipeline: p\nstages: {{")

    for text in (renamed, with_rows(project, plan_without_stages(file, None, "p"))):
        assert "s failed Why 3 of 3 rows were quarantined" in text
        assert "in.csv:2 n.min" in text
        assert not [each for each in ("Leeds", "quarantine list") if each in text]


def test_the_site_keeps_the_runs_of_a_pipeline_whose_file_is_broken(project):
    breach(project)
    project.pipeline("s: {acquire: in.csv, colums: {}}")
    project.pipeline("s: {transform: select 1 as n}", name="other")

    assert "s failed Why 3 of 3 rows were quarantined" in on_site(project)
    assert "The definition cannot be used" in (project.root / "site/pipelines/p.html").read_text()


def test_an_old_failure_offers_no_command_once_its_rows_are_gone(project):
    breach(project)
    assert "patternops quarantine list" in on_site(project)
    project.write("in.csv", "n,email,phone,town\n1,a,b,c\n")
    project.complete()

    text = on_site(project)
    assert "These rows are not in quarantine now." in text
    assert "quarantine list" not in text


def test_a_message_counts_the_reasons_that_it_leaves_out(project):
    checks = ", ".join(f"{letter * 30}: n > 1" for letter in "abcde")
    project.write("in.csv", "n\n1\n")
    project.pipeline(f"s: {{acquire: {{object: in.csv}}, checks: {{{checks}}}}}")

    assert f"{'c' * 30}: 1, and 2 more), over the limit" in project.error(run_id="r")
    assert f"in.csv:2 {'a' * 30}, {'b' * 30} and 3 more" in with_rows(project)


def test_tries_are_numbered_on_after_a_clear_and_the_retries_start_again(project):
    project.code("""
        from patternops_core import TransientError

        def down(context):
            raise TransientError("down")
    """)
    project.pipeline("s: {use: down, policy: {retry: {max: 1}}}")
    project.run(run_id="r")
    project.run(run_id="r")

    text = on_site(project)
    assert [each[0] for each in text.split("Attempt ")[1:]] == ["1", "2", "3", "4"]
    assert "s failed after 4 attempts" in text
    assert text.count("retry 1 of 1") == 2
    assert "attempt 3 started" in project.cli("status", "--run-id", "r").stdout


@pytest.mark.parametrize(
    ("day", "shown"),
    [
        ("2024-01-05", "2024-01-05 00:00 to 2024-01-06 00:00 Europe/Berlin"),
        ("2024-03-31", "2024-03-31 00:00 (+0100) to 2024-04-01 00:00 (+0200) Europe/Berlin"),
    ],
)
def test_the_window_is_shown_in_the_schedules_zone(project, day, shown):
    project.pipeline(
        "s: {transform: select $window_start as at}", header="schedule: {timezone: Europe/Berlin}"
    )
    project.complete(run_id="r", window=day)

    assert f"Window {shown}" in on_site(project)


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_every_page_fits_a_phone_and_has_the_contrast_of_wcag_aa(project):
    breach(project)
    project.write("good.csv", "n\n1\n2\n")
    project.pipeline(
        """
        first: {acquire: {object: good.csv}, checks: {odd: {expect: n > 1, on_fail: warn}}, tags: [daily]}
        second: {transform: from first}
        third: {publish: {dataset: second, object: out.csv}}
        """,
        name="a_pipeline_with_a_rather_long_name",
    )
    project.complete("a_pipeline_with_a_rather_long_name")
    on_site(project)

    with open_page(width=375) as page:
        for file in (project.root / "site").rglob("*.html"):
            page.goto(file.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            # Only the graph may need scrolling sideways.
            wide = "[...document.querySelectorAll('html, div')].filter(each => each.scrollWidth > each.clientWidth + 1)"
            assert page.evaluate(f"{wide}.filter(each => !each.querySelector(':scope > svg')).length") == 0, (
                file
            )
            for scheme in ("light", "dark"):
                page.emulate_media(color_scheme=scheme)
                ratio, element = page.evaluate(CONTRAST)
                assert ratio >= 4.5, (file.name, scheme, element)
