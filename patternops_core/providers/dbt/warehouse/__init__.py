"""Builds a whole project in its own warehouse, for `models`."""
