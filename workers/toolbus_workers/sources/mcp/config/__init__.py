"""Reading `mcpServers` files."""
