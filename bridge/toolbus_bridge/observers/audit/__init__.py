"""The parts of the auditor: what a record says, and how it gets to the broker."""
