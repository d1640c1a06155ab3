"""Which tools exist now, and in which versions."""
