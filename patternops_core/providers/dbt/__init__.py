"""A dbt project, run in a process of its own.

Only `build`, `invocation`, `graph` and `session` import dbt, and only that process imports them.
"""
