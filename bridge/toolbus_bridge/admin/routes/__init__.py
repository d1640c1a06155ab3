"""One file for each group of routes. `api.py` imports every file here."""
