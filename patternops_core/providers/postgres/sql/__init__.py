"""DuckDB SQL, rendered for PostgreSQL. It imports no driver, since validation uses it."""
