"""What the sources that call another program share: faults, an HTTP client, names and results."""
