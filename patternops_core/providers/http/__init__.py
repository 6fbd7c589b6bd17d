"""JSON APIs as a source."""
