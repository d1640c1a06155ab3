"""Arrangements of brokers, workers and commands that several test files share."""
