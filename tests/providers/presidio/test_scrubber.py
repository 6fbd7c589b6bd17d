import json
import socket

import pytest

from benchmarks.scrub_quality import presidio_patterns, provider, score
from benchmarks.scrub_texts import generate
from scripts.services import spacy_model
from tests.sql.scrub.test_mask import profile

pytestmark = pytest.mark.presidio

STAGE = "s: {acquire: {object: a.jsonl}, columns: {id: integer, memo: {type: text, mask: scrub}}}"


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    tried = []

    def refuse(*arguments, **options):
        tried.append(arguments)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    pytest.importorskip("presidio_analyzer", reason="the extra `presidio` is not installed")
    yield
    assert tried == []


@pytest.fixture
def model():
    return spacy_model() or pytest.skip("the spaCy model is not installed; run `make services`")


def test_names_and_places_go_with_the_other_kinds_and_are_not_logged(project, model, caplog):
    caplog.set_level("DEBUG")
    profile(project, f"{{type: presidio, model: '{model}', patterns: {{badge: 'B[0-9]{{4}}'}}}}")
    memos = ["Margaret Thompson moved to Chicago, see mt@example.com, B1234", None, "", "the parcel is late"]
    project.write(
        "a.jsonl", "\n".join(json.dumps({"id": id_, "memo": memo}) for id_, memo in enumerate(memos))
    )
    project.pipeline(STAGE)
    project.complete()

    assert project.column("select memo from p.s order by id") == [
        "[PERSON] moved to [LOCATION], see [EMAIL], [BADGE]",
        *memos[1:],
    ]
    assert "Thompson" not in caplog.text
    assert project.files_holding(["Thompson", "Chicago"], inputs=["a.jsonl"]) == []


def test_kinds_json_long_texts_and_scrubbing_twice(model):
    sentence = "Yesterday Margaret Thompson flew to Chicago. "
    texts = [json.dumps({"note": sentence + "\nBye"}), "It rained all day. " * 600 + sentence]
    texts += [each.text for each in generate("tuning", 60)]
    with provider(f"{{type: presidio, model: '{model}', kinds: [person]}}") as scrub:
        once = scrub(texts)

        assert scrub(once) == once
    assert json.loads(once[0]) == {"note": "Yesterday [PERSON] flew to Chicago. \nBye"}
    assert once[1] == texts[1].replace("Margaret Thompson", "[PERSON]")


def test_a_missing_model_fails_the_stage_and_is_not_downloaded(project):
    profile(project, "{type: presidio, model: no_such_model}")
    project.write("a.jsonl", '{"id": 1, "memo": "a"}')
    project.pipeline(STAGE)

    assert "`no_such_model` cannot be loaded, and is never downloaded" in project.error()


def test_the_built_in_recall_is_no_lower_than_that_of_presidios_patterns():
    texts = generate("held-out", 300, seed=3)
    sources = [each.text for each in texts]
    with provider("builtin") as scrub:
        assert (
            score(texts, scrub(sources)).recall["all"]
            >= score(texts, presidio_patterns()(sources)).recall["all"]
            > 0.5
        )
