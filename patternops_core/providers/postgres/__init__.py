"""Tables in PostgreSQL, moved in bulk."""
