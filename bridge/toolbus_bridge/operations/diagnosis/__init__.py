"""Explains where each call is or how it ended, and what each worker holds."""
