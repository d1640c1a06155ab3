"""The built-in tools. Each family is a module with the `KEYS` of its section and a `toolset()`.

This module loads them. They import only what `toolbus` and `toolbus_workers` export, so any of them
can be copied as the start of your own.
"""

import glob
import importlib

from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_workers.sources.python.section import Section
from toolbus_workers.sources.python.toolset import Toolset

TARGET = "builtin"
FAMILIES = ("files", "sql", "nosql", "search", "code", "web", "notify")


def toolsets(config: Config) -> list[Toolset]:
    """A Toolset for each family that the config names. The others are not even imported."""
    found = []
    for name, table, where in config.tables("builtin"):
        if name not in FAMILIES:
            raise SetupError(f"{where}: there is no such family. {values.nearest(name, FAMILIES)}")
        family = importlib.import_module(f"{__name__}.{name}")
        section = Section.read(table, family.KEYS, where=where, folder=config.path.parent)
        if name == "files":  # The config holds tokens, whatever it is called.
            section.settings.setdefault("deny", (*family.DENY, glob.escape(config.path.name)))
        found.append(family.toolset(section))
    if not found:
        sections = ", ".join(f"[builtin.{name}]" for name in FAMILIES)
        raise SetupError(f"No built-in tools are on. Add to {config.path} any of {sections}.")
    return found
