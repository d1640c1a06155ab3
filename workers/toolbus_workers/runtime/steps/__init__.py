"""One file for each step of an attempt. `serving.py` has their order."""
