"""Type hints as JSON Schemas and converters."""
