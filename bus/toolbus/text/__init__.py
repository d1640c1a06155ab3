"""Finding, splitting and showing text, with no knowledge of calls or of the broker."""
