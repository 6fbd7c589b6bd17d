"""PostgreSQL as an engine that keeps the datasets in its own tables."""
