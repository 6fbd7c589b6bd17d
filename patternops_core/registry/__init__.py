"""Finds providers and `use` stages, and loads them on first use."""
