"""Runs the built-in detectors, and then has Presidio look for names and places in what is left.

Only its model-based recogniser is used. Its e-mail recogniser would fetch a list of domain suffixes, and its
analyser logs the words around each find.
"""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import spacy
from presidio_analyzer.nlp_engine import NerModelConfiguration, SpacyNlpEngine
from presidio_analyzer.predefined_recognizers import SpacyRecognizer
from sqlglot import exp

from patternops_core.contracts.backend import Backend
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.presidio.provider import Options
from patternops_core.sql.scrub.expression import scrubbed
from patternops_core.sql.scrub.rewriting import LABEL

# The model's memory grows with the length of a text, so a long one is read in pieces.
_PIECE = re.compile(r".{1,5000}\Z|.{2500,5000}\n|.{2500,5000}\s|.{1,5000}", re.DOTALL)
# Earlier finds and the syntax of JSON stay, even where the model takes them for part of a name.
_KEPT = re.compile(rf'{LABEL}|\\u[0-9A-Fa-f]{{4}}|\\.|["{{}}\[\]:]')
_WORDS = re.compile(r"[^\W\d_](?:[^\0]*[^\W\d_])?")


class PresidioScrubber:
    def __init__(self, options: Options, site: Site) -> None:
        folder = site.folder(options.model)
        try:
            model = spacy.load(folder if folder.is_dir() else options.model, exclude=["parser"])
        except (OSError, ValueError):
            raise TerminalError(
                f"the spaCy model `{options.model}` cannot be loaded, and is never downloaded; "
                "install it, or set `scrub.model` to its folder"
            ) from None
        self._name = f"{model.lang}_{model.meta['name']} {model.meta['version']}"
        self._language = model.lang or "xx"
        self._entities = [kind.upper() for kind in options.kinds]
        # Presidio's own loader downloads a model that it does not find.
        self._engine = SpacyNlpEngine(
            ner_model_configuration=_configuration(model.pipe_labels.get("ner", []))
        )
        self._engine.nlp = {self._language: model}
        self._recognizer = SpacyRecognizer(supported_language=self._language)
        self._lock = threading.Lock()

    def scrubbed(self, text: exp.Expr, patterns: Mapping[str, str], backend: Backend) -> exp.Expr:
        return exp.Anonymous(this=backend.define(self._without_names), expressions=[scrubbed(text, patterns)])

    def check(self) -> str:
        return f"Presidio, with the model {self._name}"

    def _without_names(self, texts: pa.Array) -> pa.Array:
        values = texts.to_pylist()
        pieces = {text: _PIECE.findall(text) for text in values if text}
        with self._lock:
            done = self._scrubbed([piece for each in pieces.values() for piece in each])
        return pa.array(
            [text and "".join(map(done.__getitem__, pieces[text])) for text in values], pa.string()
        )

    def _scrubbed(self, texts: Sequence[str]) -> dict[str, str]:
        """Scrub texts until they stop changing, since a replacement can make the model see another name."""
        done = {text: text for text in texts}
        changing = list(done)
        while changing:
            results = dict(zip(changing, self._replaced([done[text] for text in changing]), strict=True))
            changing = [text for text, result in results.items() if result != done[text]]
            done |= results
        return done

    def _replaced(self, texts: list[str]) -> Iterator[str]:
        batch = self._engine.process_batch(texts, self._language, batch_size=64)
        for text, (_, artifacts, *_) in zip(texts, batch, strict=True):
            free = _KEPT.sub(lambda kept: "\0" * len(kept[0]), text)
            finds = self._recognizer.analyze(text, self._entities, artifacts)
            result = text
            for find in sorted(finds, key=lambda each: -each.start):
                for words in reversed(list(_WORDS.finditer(free, find.start, find.end))):
                    result = f"{result[: words.start()]}[{find.entity_type}]{result[words.end() :]}"
            yield result


def _configuration(labels: Sequence[str]) -> NerModelConfiguration:
    """Map or ignore each of the model's labels, since Presidio logs a warning for any other."""
    kinds = {"PERSON": "PERSON", "PER": "PERSON", "GPE": "LOCATION", "LOC": "LOCATION", "FAC": "LOCATION"}
    return NerModelConfiguration(
        model_to_presidio_entity_mapping=kinds,
        labels_to_ignore=[each for each in labels if each not in kinds],
    )
