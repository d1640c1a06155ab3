"""The largest inputs that the bus carries. docs/reference/configuration.md lists them for users."""

MAX_PAYLOAD = 32 * 1024 * 1024
"""Bytes of text in one call's arguments, or in one result."""

MAX_MESSAGE = MAX_PAYLOAD + 64 * 1024
"""The same, with room for the JSON around it."""

MAX_DEPTH = 128
MAX_DEADLINE = 12 * 3600.0
MAX_LINKS = 8


def too_deep(value: object) -> bool:
    """Whether decoded JSON nests more than MAX_DEPTH levels."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)
