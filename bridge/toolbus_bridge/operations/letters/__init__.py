"""Finding, replaying and dropping dead letters."""
