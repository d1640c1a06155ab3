"""The way of a call through the bridge. Start at `path.py`."""
