"""A dbt project, run by dbt-duckdb in a process of its own."""
