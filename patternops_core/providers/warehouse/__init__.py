"""What any engine that owns its tables needs: typed SQL with the meaning that DuckDB gives it."""
