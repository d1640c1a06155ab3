"""One file for each group of routes. `api.py` lists them."""
