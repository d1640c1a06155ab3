"""Spans and logs, with secrets masked."""
