"""Short names for JSON values, by which equal ones are recognised."""

import hashlib

import msgspec


def _by_value(value: object) -> object:
    if isinstance(value, dict):
        return {key: _by_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_by_value(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def fingerprint(value: object) -> str:
    """The same for equal JSON values, whatever the order of keys, and for 1 and 1.0."""
    return hashlib.sha256(msgspec.json.encode(_by_value(value), order="sorted")).hexdigest()
