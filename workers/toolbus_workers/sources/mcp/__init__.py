"""Existing MCP servers, served through the bus."""

from pathlib import Path

from toolbus_workers.config.entry import ServerEntry
from toolbus_workers.config.servers_file import read_entries
from toolbus_workers.runtime.offers import Source
from toolbus_workers.sources.mcp.mount import BrokenEntry, Mount


def load_mounts(path: Path) -> list[Source]:
    entries = read_entries(path)
    return [Mount(each) if isinstance(each, ServerEntry) else BrokenEntry(each) for each in entries]
