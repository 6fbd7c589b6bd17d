"""Finds personal data in free text, as SQL expressions over RE2 patterns."""
