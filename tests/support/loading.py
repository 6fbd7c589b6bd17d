"""Watches what the loading of pipelines reads and compiles."""

from pathlib import Path

import pytest

from patternops_core.compiler import pipeline
from patternops_core.definition import discovery


@pytest.fixture
def compiled(monkeypatch):
    """The names of the pipelines that go through the compiler."""
    names, compile_pipeline = [], pipeline.compile_pipeline

    def watched(reading, *arguments):
        names.append(reading.pipeline.pipeline)
        return compile_pipeline(reading, *arguments)

    monkeypatch.setattr(pipeline, "compile_pipeline", watched)
    return names


@pytest.fixture
def opened(monkeypatch):
    """The YAML files that are opened. Files count as settled at once, and no name stays in memory."""
    names, open_path = set(), Path.open

    def watched(path, mode="r", *arguments, **keywords):
        if path.suffix == ".yaml" and "r" in mode:
            names.add(path.stem)
        return open_path(path, mode, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", watched)
    monkeypatch.setattr(discovery, "_UNCHANGED_FOR_NS", -(10**12))
    monkeypatch.setattr(discovery, "_remembered_name", discovery._remembered_name.__wrapped__)
    return names
