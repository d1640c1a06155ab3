"""The MCP client that talks to one mounted server."""
