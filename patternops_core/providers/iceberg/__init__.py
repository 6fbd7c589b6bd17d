"""Iceberg tables as a destination."""
