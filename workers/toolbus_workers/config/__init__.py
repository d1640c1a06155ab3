"""Reading `mcpServers` files, for every kind of source that their entries can name."""
