"""Answers equal calls of a read-only tool from one run."""
