"""Names and places, found by Presidio with a spaCy model."""
