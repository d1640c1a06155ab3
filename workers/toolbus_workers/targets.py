"""What `toolbus worker` is given: Python files, modules, `mcpServers` files and `builtin`."""

import importlib
import importlib.util
import logging
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType

from toolbus.config import values
from toolbus.config.config_file import SERVERS_FILE, Config
from toolbus.config.policies import Policies
from toolbus.model.errors import SetupError
from toolbus_workers import builtin
from toolbus_workers.entry_sources import EntrySources
from toolbus_workers.model.source import Source
from toolbus_workers.sources.python.function_source import Functions
from toolbus_workers.sources.python.toolset import Toolset, entries_of, tools_of

log = logging.getLogger(__name__)

KINDS: dict[str, Callable[[str, Config], Iterable[Source | Toolset | EntrySources]]] = {
    builtin.TARGET: lambda _, config: builtin.toolsets(config),
    SERVERS_FILE.pattern: lambda target, _: [EntrySources(_existing(target))],
    r".*": lambda target, _: _toolsets(target),
}
"""The kinds of target. The first whose pattern matches all of a target loads it."""


class Targets:
    def __init__(self, targets: Sequence[str], policies: Policies, config: Config) -> None:
        """Load the targets. A mistake in Python code or in the policy is a SetupError."""
        loaded: list[Source | Toolset | EntrySources] = []
        for target in dict.fromkeys(targets):
            kind = next(each for each in KINDS if re.fullmatch(each, target, re.DOTALL))
            loaded += KINDS[kind](target, config)
        # Toolsets are checked against each other, so together they are one source.
        functions = Functions([each for each in loaded if isinstance(each, Toolset)], policies)
        others = (each for each in loaded if not isinstance(each, Toolset | EntrySources))
        self._unchanging = [functions, *others]
        self.files = [each for each in loaded if isinstance(each, EntrySources)]

    @property
    def sources(self) -> list[Source]:
        return [*self._unchanging, *(each for file in self.files for each in file.sources)]


def load(targets: Sequence[str], policies: Policies, config: Config) -> list[Source]:
    return Targets(targets, policies, config).sources


def _existing(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        siblings = [str(each) for each in path.parent.glob(f"*{path.suffix}")][:50]
        hint = values.nearest(name, siblings) if siblings else ""
        raise SetupError(f"There is no file {name}. {hint}".strip())
    return path


def _toolsets(target: str) -> list[Toolset]:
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
