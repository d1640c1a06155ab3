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
    return _digest(_by_value(value))


def fingerprint_of_json(json: bytes) -> str:
    """The `fingerprint` of what it decodes to, several times as fast for a large value."""
    return _digest(_decode_by_value(json))


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


_decode_by_value = msgspec.json.Decoder(float_hook=lambda text: _by_value(float(text))).decode
