"""Calls that a running tool makes, with `ctx.call`."""
