"""Keeps a tool that blocks or crashes its process from harming the other calls."""
