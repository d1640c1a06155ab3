"""Followers a call that has been sent, until it has an outcome."""
