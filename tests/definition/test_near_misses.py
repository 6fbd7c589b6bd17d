"""A pipeline whose `pipeline` key is mistyped is reported, and other tools' files are left alone."""

import time

import pytest

from patternops_core.definition.discovery import OTHER_KEYS, pipeline_files, pipeline_name
from patternops_core.definition.pipeline import Pipeline

STAGES = "stages:\n  s: {transform: select 1 as x}\n"
BLOCK = "stages:\n  # First.\n  s:\n    description: One.\n\n    acquire: {object: a.csv}\n"
MISTYPED = {
    "pipline: p\n" + STAGES: "1:1: unknown key `pipline`; did you mean `pipeline`?",
    "Pipeline: p\n" + STAGES: "1:1: unknown key `Pipeline`; did you mean `pipeline`?",
    "PIPELINE: p\n" + BLOCK: "1:1: unknown key `PIPELINE`; did you mean `pipeline`?",
    "pipelines: p\n" + STAGES: "1:1: unknown key `pipelines`; did you mean `pipeline`?",
    "owner: me\nname: p\n" + STAGES: "2:1: unknown key `name`; did you mean `pipeline`?",
    "dag_id: p\n" + BLOCK: "1:1: unknown key `dag_id`; did you mean `pipeline`?",
    "Pipeline: p\nStages:\n  s: {Transform: select 1}\n": "unknown key `Pipeline`",
    "piepline: p\nstages:\n  - name: s\n": "unknown key `piepline`",
    '{"Pipeline": "p", "stages": {"s": {"transform": "select 1"}}}': "1:2: unknown key `Pipeline`",
    '{\n  "pipline": "p",\n  "stages": {"s": {"transform": "select 1"}': "not valid YAML",
    " pipeline: p\n" + STAGES: "1:1: `pipeline` is indented; remove the space before it",
    "# Sales.\n---\n  pipeline: p\n\n" + BLOCK: "3:1: `pipeline` is indented",
    "owner: me\n pipeline: p\n" + BLOCK: "check the indentation",
    "\tpipeline: p\n" + STAGES: "indent with spaces",
    "pipline: p\nstages:\n\ts: {transform: select 1}\n": "indent with spaces",
    "pipeline:p\n" + STAGES: "1:10: put a space after the colon",
    "pipeline = p\n" + STAGES: "not valid YAML",
    "pipeline p\n" + BLOCK: "not valid YAML",
    STAGES: "`pipeline` is missing",
    "description: |\n  Sales.\n  pipeline: p\n" + BLOCK: "`pipeline` is missing",
    "pipeline:\n  name: p\n" + STAGES: "`pipeline` must be text",
    "pipeline:\n  name: p\n  stages: {s: {use: mine}}\n": "`pipeline` must be text",
    "pipelines:\n  p:\n    stages: {s: {transform: select 1}}\n": "did you mean `pipeline`?",
    "- pipeline: p\n  stages: {s: {transform: select 1}}\n": "must be a mapping",
}
FOREIGN = {
    "gitlab": "stages: [build, publish]\npublish:\n  stage: publish\n  needs:\n    - pipeline: a/b\n  script: !reference [.a, b]\n",
    "gitlab_template": "stages:\n  - build\npublish:\n  use: {{ x }\n",
    "azure": "name: ci\nresources:\n  pipelines:\n    - pipeline: up\nstages:\n  - stage: a\n    jobs:\n      - steps:\n          - publish: out\n",
    "bitbucket": "pipelines:\n  default:\n    - stage:\n        steps:\n          - step: {script: [make]}\n",
    "dvc": "stages:\n  transform:\n    cmd: python t.py\n  publish:\n    cmd: python p.py\n    params: [a]\n",
    "dvc_template": "stages:\n  prepare:\n    cmd: {{ x }\n  transform:\n    cmd: python t.py\n",
    "dbt": "name: shop\nprofile: shop\nversion: '1.0'\nmodels:\n  shop:\n    stages:\n      transform: {+materialized: view}\n",
    "kubernetes": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  labels:\n    pipeline: p\n---\nkind: Job\n",
    "helm": "kind: ConfigMap\ndata:\n  pipeline: {{ .Values.p }\n  stages: {{ x }\n",
    "logstash": "pipeline:\n  batch:\n    size: 125\npath.data: /var/lib\n",
    "logstash_flat": "pipeline.id: main\npipeline.workers: 2\n",
    "logstash_list": "- pipeline.id: a\n  path.config: a.conf\n",
    "logstash_template": "pipeline:\n  workers: {{ workers }\n",
    "harness": "pipeline:\n  name: ci\n  identifier: ci\n  stages:\n    - stage: {name: build, type: CI}\n",
    "woodpecker": "pipeline:\n  publish:\n    image: plugins/docker\n",
    "benthos": "input: {stdin: {}}\npipeline:\n  processors: [{mapping: root = this}]\n",
    "otel": "processors:\n  transform: {}\nservice:\n  pipelines:\n    traces: {processors: [transform]}\n",
    "dag_factory": "etl:\n  schedule: '@daily'\n  task_groups: {stages: {}}\n  tasks:\n    transform: {operator: a.B}\n",
    "serverless": "service: api\nstages:\n  prod:\n    params: {a: b}\n    publish: true\nprovider: {name: aws}\n",
    "drone": "kind: pipeline\nname: default\nsteps:\n  - name: publish\n",
}


@pytest.mark.parametrize(("text", "expected"), MISTYPED.items())
def test_a_near_miss_is_found_and_its_fault_is_named(project, text, expected):
    path = project.write("p.yaml", text)

    assert list(pipeline_files(project.root)) == [path]
    assert expected in "\n".join(project.problems())


def test_a_mistyped_key_is_one_problem_and_keeps_its_name(project):
    path = project.write("p.yaml", "pipline: sales\n" + STAGES)

    assert (pipeline_name(path), len(project.problems())) == ("sales", 1)


@pytest.mark.parametrize("tool", FOREIGN)
def test_another_tools_file_is_left_alone(project, tool):
    assert pipeline_name(project.write("other.yaml", FOREIGN[tool])) is None


def test_the_keys_that_mark_a_pipeline_are_those_of_the_format():
    assert {*OTHER_KEYS, "pipeline"} == {*Pipeline.keys(), "extends", "vars"}


@pytest.mark.parametrize("line", ["  a: b\n", "    a: {b, c, d}\n", "\n", "  # a\n", " \n"])
def test_a_large_broken_file_is_judged_quickly(project, line):
    path = project.write("big.yaml", line * 20_000 + "stages:\n" + line * 20_000 + "}\nparams: [\n")
    began = time.process_time()

    assert pipeline_name(path) is None
    assert time.process_time() - began < 5


@pytest.mark.parametrize("command", ["validate", "run"])
def test_the_command_line_reports_a_near_miss(project, command):
    project.pipeline("s: {transform: select 1 as x}")
    project.write("typo.yaml", "pipline: typo\n" + STAGES)
    project.write("ci.yaml", FOREIGN["harness"])

    done = project.cli(command, ".", status=2)

    assert "typo.yaml:1:1: unknown key `pipline`" in done.stdout + done.stderr
    assert "ci.yaml" not in done.stdout + done.stderr


@pytest.mark.airflow
def test_airflow_shows_a_near_miss_as_an_import_error(project):
    from airflow.dag_processing.dagbag import DagBag

    project.write("typo.yaml", " pipeline: typo\n" + STAGES)
    project.write("ci.yaml", FOREIGN["harness"])

    errors = DagBag(project.root, bundle_path=project.root).import_errors

    assert list(errors) == ["typo.yaml"]
    assert "remove the space" in errors["typo.yaml"]


@pytest.mark.dagster
def test_dagster_shows_a_near_miss_as_a_broken_pipeline(project):
    from patternops_dagster import load_definitions

    project.write("typo.yaml", "Pipeline: typo\n" + STAGES)
    project.write("ci.yaml", FOREIGN["harness"])

    (spec,) = load_definitions(project.root).resolve_all_asset_specs()

    assert spec.key.path == ["broken_pipelines", "typo_yaml"]
    assert "did you mean `pipeline`?" in spec.description
