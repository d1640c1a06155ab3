"""Whether a tool says that it destroys, which keeps it from roles that did not ask for that."""

from toolbus.model.catalog import Definition


def destructive(definition: Definition, is_rated: bool = False) -> bool | None:
    """The value of `Policy.destructive`. `is_rated` if the bridge's file gives the tool a risk."""
    hints = definition.listing.get("annotations")
    if not (isinstance(hints, dict) and hints.get("destructiveHint") is True):
        return None
    # MCP gives the hint no meaning on a tool that only reads, and some SDKs send it with all.
    if definition.is_read_only:
        return None
    return not (is_rated or "risk" in definition.sources)
