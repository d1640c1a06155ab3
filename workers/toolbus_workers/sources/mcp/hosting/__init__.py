"""Serves a Python file's own MCP server: it runs in a thread of the worker, which mounts it."""
