"""A REST API as tools, from its OpenAPI or Swagger document."""
