"""Registering tools, pulling their calls, and taking each call through the steps."""
