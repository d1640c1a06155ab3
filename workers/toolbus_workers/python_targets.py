"""A target that is a Python file or module: its Toolsets, and its own MCP servers."""

import ast
import asyncio
import contextlib
import importlib
import importlib.util
import inspect
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.model.source import Source
from toolbus_workers.sources.mcp.hosting import missing_library, servers
from toolbus_workers.sources.mcp.hosting.program import Program, Running
from toolbus_workers.sources.python.toolset import Toolset, entries_of, tools_of

log = logging.getLogger(__name__)

_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")


def load(target: str) -> list[Toolset | Source]:
    if target.startswith(".") and Path(target).is_dir():
        raise SetupError(f"{target} is a folder. Name a .py file, a .json file or a module.")
    location, _, name = target.rpartition(":") if ":" in target else (target, "", "")
    file = _File(location)
    toolsets = {key: value for key, value in file.variables.items() if isinstance(value, Toolset)}
    held = servers.servers_in(file.variables)
    if name in toolsets:
        toolsets, found = {name: toolsets[name]}, []
    elif name in held:
        toolsets, found = {}, [held[name]]
    elif not name:
        found = file.own_servers(held, may_make_one=not toolsets)
    elif not toolsets and callable(function := file.variables.get(name)):
        found = file.servers_from(function)
    else:
        hint = values.nearest(name, known) if (known := toolsets | held) else ""
        raise SetupError(f"{location} has no Toolset or MCP server {name!r}. {hint}".strip())
    if not (found or toolsets):
        raise SetupError(
            f"{target} has no Toolset and no MCP server. Add `tools = Toolset()` and "
            f"`@tools.tool`, or name the function that makes a server, as in {location}:main."
        )
    if not (found or any(tools_of(each) or entries_of(each) for each in toolsets.values())):
        raise SetupError(f"{target} has no tools. Put `@tools.tool` above a function.")
    return [*toolsets.values(), *file.host(found)]


def existing(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        siblings = [str(each) for each in path.parent.glob(f"*{path.suffix}")][:50]
        hint = values.nearest(name, siblings) if siblings else ""
        raise SetupError(f"There is no file {name}. {hint}".strip())
    return path


class _File:
    """An imported target. Its code has run in the thread that will also run its tools."""

    def __init__(self, location: str) -> None:
        self._location, self._program = location, Program(location)
        is_file = location.endswith(".py") or "/" in location
        path = existing(location).resolve() if is_file else None
        # As with `python tools.py` and `python -m package.module`.
        sys.path.insert(0, str(path.parent if path else Path.cwd()))
        importing = (
            partial(_import_file, path) if path else partial(importlib.import_module, location)
        )
        with _explained(location):
            self._code = _code_of(path or _path_of(location))
            is_script = Path(location).name.removesuffix(".py").endswith("__main__")
            self._seems_a_server = is_script or servers.seems_to_hold_one(self._code)
            module = self._program.call(importing) if self._seems_a_server else importing()
        self._running = module if isinstance(module, Running) else None
        self.variables = self._running.variables if self._running else vars(module)

    def own_servers(self, held: dict[str, Any], may_make_one: bool) -> list[servers.Server]:
        """What `python server.py` would serve. Its main block runs only if that is the way in."""
        is_run = any(servers.is_run_by(self._code, name) for name in held)
        if is_run or (self._seems_a_server and may_make_one and not held):
            try:
                return self.servers_from(self._run_main_block, held)
            except SetupError as error:
                named = f"{self._location}:{next(iter(held), 'FUNCTION')}"
                raise SetupError(f"{error} To skip its __main__ block, give {named}.") from None
        running = self._running.servers if self._running else held
        return servers.chosen(running, self._code, self._location)

    def servers_from(
        self, function: Callable[[], object], held: dict[str, Any] | None = None
    ) -> list[servers.Server]:
        """Those that the function runs or returns, or else those that are `held`."""

        def call() -> object:
            return asyncio.run(made) if inspect.iscoroutine(made := function()) else made

        with _explained(self._location):
            made: object = self._running or self._program.call(call)
        found = made.servers if isinstance(made, Running) else servers.servers_in({"server": made})
        return servers.chosen(found or held or {}, self._code, self._location)

    def host(self, found: list[servers.Server]) -> list[Source]:
        if not found:
            return []
        # A worker with only Toolsets does without the imports of an HTTP client and server.
        from toolbus_workers.sources.mcp.hosting.hosted_server import HostedServer

        hosted = [HostedServer(server, self._program) for server in found]
        self._program.serve([each.host for each in hosted])
        return list(hosted)

    def _run_main_block(self) -> None:
        for node in ast.parse(self._code).body:
            if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_TESTS:
                block = compile(ast.Module(node.body, []), self.variables["__file__"], "exec")
                exec(block, self.variables)


def _path_of(module: str) -> Path | None:
    """Found without importing its packages, which would run their code in the wrong thread."""
    first, *rest = module.split(".")
    spec = importlib.util.find_spec(first)
    for part in rest:
        spec = spec and PathFinder.find_spec(part, spec.submodule_search_locations or [])
    return Path(spec.origin) if spec and spec.origin else None


def _code_of(path: Path | None) -> str:
    return importlib.util.decode_source(path.read_bytes()) if path and path.suffix == ".py" else ""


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


@contextlib.contextmanager
def _explained(location: str) -> Iterator[None]:
    try:
        yield
    except SetupError:
        raise
    except SystemExit as error:
        why = f" with {error.code!r}" if error.code else ""
        raise SetupError(f"Cannot load {location}: it called sys.exit(){why}.") from None
    except Exception as error:
        log.debug("Importing %s failed.", location, exc_info=error)
        if isinstance(error, ModuleNotFoundError) and f"{location}.".startswith(f"{error.name}."):
            here = [each.name for each in Path.cwd().iterdir() if each.suffix in (".py", ".json")]
            hint = values.nearest(location, here) if here else ""
            raise SetupError(f"There is no module {location}. {hint}".strip()) from None
        raise SetupError(f"Cannot load {location}: {_explain(error, location)}") from None


def _explain(error: Exception, location: str) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.msg}, at {error.filename}:{error.lineno}."
    if isinstance(error, ImportError) and error.name == "toolbus":
        return "Toolset, Context and Image come from toolbus_workers, and the errors from toolbus."
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if frame.name == "<module>"][-1:] or frames[-1:]
    said = f"{type(error).__name__}: {error}, at {last[0].filename}:{last[0].lineno}."
    return missing_library.explain(error, said, location)
