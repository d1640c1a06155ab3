"""Whether each tool is healthy, and the one verdict on the whole bus. Start at `verdict.py`."""
