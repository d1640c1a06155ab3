"""Counts of what happens on the bus: as metrics, and as a history that the broker keeps."""
