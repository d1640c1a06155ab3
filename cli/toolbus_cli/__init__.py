"""The `toolbus` command. It assembles the other packages, and holds no rules of its own."""

from toolbus.telemetry.variables import load_propagators
from toolbus_cli.commands import main

__all__ = ["main"]

# Every command and the pytest plugin start here, and none has imported the MCP SDK yet.
load_propagators()
