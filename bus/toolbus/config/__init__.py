"""toolbus.toml and its values."""
