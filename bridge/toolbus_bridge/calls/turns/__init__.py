"""Whose call goes into a tool's queue next, when its workers cannot take them all."""
