"""DuckDB, in memory, as the engine."""
