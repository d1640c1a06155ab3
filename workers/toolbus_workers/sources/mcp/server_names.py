"""The name that a server gives itself, by which workers tell that they serve the same one."""

import re

_RANDOM_ENDING = re.compile(r"^(FastMCP.*)-[0-9a-f]{4}$")


def lasting_name(name: object) -> str:
    """FastMCP makes up a new name at each start for a server that was given none."""
    return _RANDOM_ENDING.sub(r"\1", str(name))
