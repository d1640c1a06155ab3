"""The public readers for the keys of a `Section`.

A reader turns one value into what the code uses, or raises ValueError with what it expected.
"""

from toolbus.config.values import Reader, count, duration, each, flag, text

__all__ = ["Reader", "count", "duration", "each", "flag", "text"]
