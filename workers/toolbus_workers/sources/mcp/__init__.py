"""Existing MCP servers, served through the bus."""
