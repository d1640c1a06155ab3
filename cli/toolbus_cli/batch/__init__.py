"""`toolbus batch`. Start at `run.py`."""
