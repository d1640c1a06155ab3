"""Self-tests: which calls to make, how to judge them, and where their reports are kept."""
