"""Derives rows from datasets, by SQL or by user code."""
