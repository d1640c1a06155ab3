"""MCP over HTTP and stdio. No other part of the bridge knows the protocol's revisions."""
