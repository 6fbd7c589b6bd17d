"""The `patternops` command."""
