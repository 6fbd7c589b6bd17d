"""Brings rows from outside into the engine."""
