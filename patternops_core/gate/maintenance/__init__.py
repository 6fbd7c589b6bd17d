"""Commits that no run makes: erasures, new masks, renames and restores."""
