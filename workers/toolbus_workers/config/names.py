"""The names under which a mount's tools are listed. Every client accepts them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from toolbus.model.names import TOOL_NAME

_MAX_LENGTH = 64


def listed_names(prefix: str | None, names: Iterable[str]) -> dict[str, str]:
    """Map each of a server's own names to a distinct one that is the same on every start."""
    wanted = {name: f"{prefix.removesuffix('_')}_{name}" if prefix else name for name in names}
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", full) for name, full in wanted.items()}
    uses = Counter(plain.values())

    def listed(name: str) -> str:
        full, safe = wanted[name], plain[name]
        if prefix is None and TOOL_NAME.fullmatch(name):
            return name
        if len(safe) <= _MAX_LENGTH and full.isascii() and (full == safe or uses[safe] == 1):
            return safe
        digest = hashlib.sha256(full.encode()).hexdigest()[:8]
        readable = re.sub(r"_{2,}", "_", safe).strip("_") or "tool"
        return f"{readable[: _MAX_LENGTH - 9]}_{digest}"

    return {name: listed(name) for name in wanted}
