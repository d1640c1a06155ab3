"""What operators ask of the bus, and do to it."""
