"""What `toolbus worker` is given: Python files, modules, `mcpServers` files and `builtin`."""

import importlib
import importlib.util
import logging
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.config.policies import Policies
from toolbus.model.errors import SetupError
from toolbus_workers import builtin
from toolbus_workers.config.entry import LocalServer, RemoteServer, ServerEntry
from toolbus_workers.config.servers_file import read_entries
from toolbus_workers.model.source import Outlet, Source
from toolbus_workers.sources.mcp.mount import Mount
from toolbus_workers.sources.python.function_source import Functions
from toolbus_workers.sources.python.toolset import Toolset, entries_of, tools_of

log = logging.getLogger(__name__)

KINDS: dict[str, Callable[[str, Config], Iterable[Source | Toolset]]] = {
    builtin.TARGET: lambda _, config: builtin.toolsets(config),
    r"(?i).*\.jsonc?": lambda target, _: map(_entry_source, read_entries(_existing(target))),
    r".*": lambda target, _: _toolsets(target),
}
"""The kinds of target. The first whose pattern matches all of a target loads it."""
ENTRY_KINDS: dict[type, Callable[[ServerEntry], Source]] = {LocalServer: Mount, RemoteServer: Mount}
"""The same for the entries of an `mcpServers` file, by the class of their `server`."""


def load(targets: Sequence[str], policies: Policies, config: Config) -> list[Source]:
    """Load the targets. A mistake in Python code or in the policy is a SetupError."""
    loaded: list[Source | Toolset] = []
    for target in dict.fromkeys(targets):
        kind = next(each for each in KINDS if re.fullmatch(each, target, re.DOTALL))
        loaded += KINDS[kind](target, config)
    # Toolsets are checked against each other, so together they are one source.
    functions = Functions([each for each in loaded if isinstance(each, Toolset)], policies)
    return [functions, *(each for each in loaded if not isinstance(each, Toolset))]


def _entry_source(entry: ServerEntry | str) -> Source:
    return _BrokenEntry(entry) if isinstance(entry, str) else ENTRY_KINDS[type(entry.server)](entry)


@dataclass
class _BrokenEntry:
    problem: str
    origin = "An entry"

    async def run(self, outlet: Outlet) -> None:
        outlet.pause(self.problem)


def _existing(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        siblings = [str(each) for each in path.parent.glob(f"*{path.suffix}")][:50]
        hint = values.nearest(name, siblings) if siblings else ""
        raise SetupError(f"There is no file {name}. {hint}".strip())
    return path


def _toolsets(target: str) -> list[Toolset]:
    if target.lower().endswith(".toml"):
        raise SetupError(f"{target} holds settings, not tools. Give it with --config.")
    if target.startswith(".") and Path(target).is_dir():
        raise SetupError(f"{target} is a folder. Name a .py file, a .json file or a module.")
    location, _, name = target.rpartition(":") if ":" in target else (target, "", "")
    module = _import(location)
    found = {key: value for key, value in vars(module).items() if isinstance(value, Toolset)}
    if not found:
        raise SetupError(f"{location} has no Toolset. Add `tools = Toolset()` and `@tools.tool`.")
    if name and name not in found:
        raise SetupError(f"{location} has no Toolset {name!r}. {values.nearest(name, found)}")
    if not any(tools_of(toolset) or entries_of(toolset) for toolset in found.values()):
        raise SetupError(f"{location} has no tools. Put `@tools.tool` above a function.")
    return [found[name]] if name else list(found.values())


def _import(location: str) -> ModuleType:
    is_file = location.endswith(".py") or "/" in location
    path = _existing(location).resolve() if is_file else None
    # As with `python tools.py` and `python -m package.module`.
    sys.path.insert(0, str(path.parent if path else Path.cwd()))
    try:
        return _import_file(path) if path else importlib.import_module(location)
    except SetupError:
        raise
    except Exception as error:
        log.debug("Importing %s failed.", location, exc_info=error)
        if isinstance(error, ModuleNotFoundError) and f"{location}.".startswith(f"{error.name}."):
            here = [each.name for each in Path.cwd().iterdir() if each.suffix in (".py", ".json")]
            hint = values.nearest(location, here) if here else ""
            raise SetupError(f"There is no module {location}. {hint}".strip()) from None
        raise SetupError(f"Cannot load {location}: {_explain(error)}") from None


def _import_file(path: Path) -> ModuleType:
    name = path.stem
    if loaded := sys.modules.get(name):
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
        name = f"{name}_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and spec.loader):
        raise SetupError(f"{path} must end in .py or .json.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _explain(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.msg}, at {error.filename}:{error.lineno}."
    if isinstance(error, ImportError) and error.name == "toolbus":
        return "Toolset, Context and Image come from toolbus_workers, and the errors from toolbus."
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if frame.name == "<module>"][-1:] or frames[-1:]
    return f"{type(error).__name__}: {error}, at {last[0].filename}:{last[0].lineno}."
