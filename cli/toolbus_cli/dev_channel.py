"""How a worker speaks with the `toolbus dev` that started it, in lines of JSON on a socket.

The worker reports once it has loaded its targets, and then waits. That lets `toolbus dev` keep the
old worker if the new code does not import, and otherwise stop it before the new one serves.
"""

import inspect
import socket
import sys
import sysconfig
from pathlib import Path

import msgspec

from toolbus.model.errors import SetupError

_OWN_PACKAGES = ("toolbus", "toolbus_workers", "toolbus_bridge", "toolbus_cli")


class Report(msgspec.Struct):
    process: str
    files: list[str]
    """Of the modules that the user may edit."""


class DevChannel:
    """The worker's end."""

    def __init__(self, descriptor: int, process: str) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._process = process
        self._modules = 0

    def wait_for_turn(self) -> list[str]:
        """Gives the keys of the definitions that earlier workers served."""
        self._report()
        with self._socket.makefile("rb") as lines:
            if not (line := lines.readline()):
                raise SetupError("`toolbus dev` has ended.")
        return msgspec.json.decode(line, type=list[str])

    async def report_late_imports(self) -> None:
        if len(sys.modules) != self._modules:
            self._report()

    def _report(self) -> None:
        self._modules = len(sys.modules)
        self._socket.sendall(msgspec.json.encode(Report(self._process, _users_files())) + b"\n")


def _users_files() -> list[str]:
    standard_library, files = sysconfig.get_path("stdlib"), []
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute would load it.
        file = inspect.getattr_static(module, "__file__", None)
        if isinstance(file, str) and name.partition(".")[0] not in (*_OWN_PACKAGES, "__main__"):
            is_installed = {"site-packages", "dist-packages"}.intersection(Path(file).parts)
            if not (is_installed or Path(file).is_relative_to(standard_library)):
                files.append(file)
    return files
