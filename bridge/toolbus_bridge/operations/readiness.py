"""What a bridge says of itself to health checks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toolbus.broker.connection import Connection
from toolbus_bridge.access.misspellings import misspellings
from toolbus_bridge.access.rules import Rules
from toolbus_bridge.catalog.local_catalog import LocalCatalog
from toolbus_bridge.operations.checks.self_tests import SelfTests


@dataclass
class Readiness:
    connection: Connection
    catalog: LocalCatalog
    self_tests: SelfTests
    rules: Callable[[], Rules]

    @property
    def is_ready(self) -> bool:
        return self.catalog.is_current

    def details(self) -> dict[str, Any]:
        """Warnings are for an operator to look at, though nothing is withheld for them."""
        catalog, is_connected = self.catalog, self.connection.is_up
        problems = [*catalog.problems, *self.self_tests.problems]
        tools = {tool.link.tool for tool in catalog.known}
        return {
            "status": "ok" if self.is_ready and not problems else "degraded",
            "broker": "connected" if is_connected else "away",
            "workers": len(catalog.workers),
            "tools": len(catalog.index.tools),
            "problems": problems,
            "warnings": [*catalog.warnings, *misspellings(self.rules(), tools)],
        }
