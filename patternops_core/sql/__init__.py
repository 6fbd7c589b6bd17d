"""Portable SQL: analysis, column lineage, and types, checks and masks as expressions."""
