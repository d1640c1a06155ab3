"""Changing how a tool is listed and called, as `[tools.*]` says. Start at `adapted_tool.py`."""
