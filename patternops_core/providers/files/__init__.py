"""Folders of CSV, JSON, Parquet and xlsx files as a source and a destination."""
