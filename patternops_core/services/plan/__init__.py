"""What the definitions would do to the stored state, worked out without reading or writing a row."""
