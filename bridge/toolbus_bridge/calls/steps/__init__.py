"""One file for each step of a call in the bridge. `path.py` has their order."""
