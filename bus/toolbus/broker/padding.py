"""Keeps a nats-server before 2.11 from evicting messages when a stream reaches its max_bytes.

It decides whether a message fits by the size of its headers and data, but stores its subject and a
frame too. If those go over, it drops the oldest message, whatever `discard` says. That cannot
happen if max_bytes and every stored size are multiples of a block that is larger than what it
overlooks, because a message then either fits whole or is a block too large.
"""

BLOCK = 512
HEADER = "Toolbus-Pad"
_FRAME = 34
_EMPTY_HEADERS = len(f"NATS/1.0\r\n{HEADER}: \r\n\r\n")


def padded(subject: str, data: bytes, headers: dict[str, str]) -> dict[str, str]:
    """The headers with which the stored message takes a whole number of blocks."""
    lines = sum(len(f"{name}: {value}\r\n") for name, value in headers.items())
    stored = _FRAME + len(subject) + _EMPTY_HEADERS + lines + len(data)
    return headers | {HEADER: "0" * (BLOCK - stored % BLOCK)}
