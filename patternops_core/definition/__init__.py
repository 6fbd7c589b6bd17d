"""The pipeline and profile formats: models, strict reader, printer and JSON Schema."""
