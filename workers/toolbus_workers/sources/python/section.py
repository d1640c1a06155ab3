"""A Toolset's own settings, checked as toolbus checks its config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolbus.config import values
from toolbus.model.errors import SetupError


@dataclass(frozen=True)
class Section:
    """One table of settings. Make it with `read`."""

    settings: dict[str, Any]
    """Only the keys that were given."""
    where: str
    """How a message names it."""
    folder: Path

    @classmethod
    def read(
        cls,
        table: object,
        keys: Mapping[str, Callable[[Any], Any]],
        *,
        where: str = "settings",
        folder: str | Path = ".",
    ) -> "Section":
        """Read each value with the reader of its key. A mistake stops the worker at its start."""
        return cls(values.read_table(table, keys, where), where, Path(folder).absolute())

    def path(self, given: str) -> Path:
        """A path is relative to `folder`, wherever the worker was started."""
        return self.folder / Path(given).expanduser()

    def mistake(self, problem: str) -> Exception:
        """Raise this to stop the worker with a message, not a traceback."""
        return SetupError(f"{self.where}: {problem}")
