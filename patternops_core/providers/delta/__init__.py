"""Delta Lake on a local or mounted disk as the store."""
