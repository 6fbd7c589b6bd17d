"""Builds one model in a private DuckDB, for a transform."""
