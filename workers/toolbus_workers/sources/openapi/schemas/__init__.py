"""From OpenAPI's schemas to a tool's JSON Schema."""
