"""Alerts as JSON messages."""
