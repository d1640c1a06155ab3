"""Results that fit `max_result`: cutting them, and reading the rest. Start at `cutter.py`."""
