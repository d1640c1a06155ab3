"""What a call, an outcome and a policy are. Nothing here does I/O."""
