"""Folders of CSV, JSON Lines and Parquet files as a source and a destination."""
