"""Helpers for testing `use` stages alone, with no project, engine or orchestrator."""

from patternops_core.testing.stages import StageOutcome, try_stage

__all__ = ["StageOutcome", "try_stage"]
