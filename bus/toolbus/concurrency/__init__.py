"""Timers, background tasks and child processes."""
