"""Load the files that `[bridge] hooks` names, with the modules beside them, afresh each time."""

import contextlib
import hashlib
import importlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from toolbus.config import values
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_bridge.hooks.declaring import Hook, Hooks, declared_in
from toolbus_bridge.hooks.passage import HookSet

_ours: set[str] = set()
"""The names of the modules that the last load has put into `sys.modules`."""


def paths_in(config: Config) -> list[Path]:
    # Links are not followed, since Kubernetes changes a file by swapping one.
    folder = config.path.absolute().parent
    return list(dict.fromkeys(folder / Path(name).expanduser() for name in config.bridge().hooks))


def load(paths: Sequence[Path], read: set[Path]) -> HookSet:
    """Raises SetupError. Either way, it adds the files that it has used to `read`."""
    read.update(paths)
    if not paths:
        return HookSet()
    with _afresh({each.parent for each in paths}, read):
        # One file may import the Hooks of another.
        hooks = dict.fromkeys(hook for path in paths for hook in _hooks_in(path, read))
    hashes = {each: hashlib.sha256(each.read_bytes()).hexdigest() for each in read}
    # Their order counts, but not their folder, which may differ between bridges.
    code = [*(hashes[each] for each in paths), *sorted(hashes.values())]
    return HookSet(tuple(hooks), hashlib.sha256("".join(code).encode()).hexdigest())


def _hooks_in(path: Path, read: set[Path]) -> list[Hook]:
    module = _module_at(path, read)
    found = [each for each in vars(module).values() if isinstance(each, Hooks)]
    if not found:
        raise SetupError(f"{path} has no Hooks. Add `hooks = Hooks()`, from toolbus_bridge.")
    if not (hooks := [hook for each in found for hook in declared_in(each)]):
        raise SetupError(f'{path} has no hook. Put `@hooks.around("*")` above an async function.')
    return hooks


def _module_at(path: Path, read: set[Path]) -> ModuleType:
    name, source = path.stem, values.read_file(path)
    if loaded := sys.modules.get(name):
        if getattr(loaded, "__file__", None) == str(path):
            return loaded  # An earlier file has imported it.
        name = f"{name}_{len(sys.modules)}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        places = [
            (each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)
        ]
        said = str(error)
        if isinstance(error, SyntaxError) and error.filename:
            places, said = [*places, (error.filename, error.lineno)], error.msg
        theirs = [each for each in places if Path(each[0]).is_relative_to(path.parent)]
        theirs = [each for each in theirs if "site-packages" not in each[0]]
        read.update(Path(file) for file, _ in theirs)
        kind = "" if isinstance(error, SetupError) else f"{type(error).__name__}: "
        where = ", at {}:{}".format(*theirs[-1]) if theirs else ""
        raise SetupError(f"Cannot load {path}: {kind}{said.rstrip('.')}{where}.") from None
    return module


@contextlib.contextmanager
def _afresh(folders: set[Path], read: set[Path]) -> Iterator[None]:
    """In this block, modules in these folders can be imported, and are read again."""
    old = {name: sys.modules.pop(name) for name in _ours & sys.modules.keys()}
    before, places = set(sys.modules), sorted(map(str, folders))
    sys.path[:0] = places
    # Python would take its compiled copy of a file that was edited within the same second.
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    importlib.invalidate_caches()
    has_loaded = False
    try:
        with contextlib.redirect_stdout(sys.stderr):  # On stdio, stdout is the client's.
            yield
        has_loaded = True
    finally:
        sys.dont_write_bytecode = writes
        # From now on they come last, so that no file of theirs hides a module that we import late.
        for place in places:
            sys.path.remove(place)
        sys.path += [each for each in places if each not in sys.path]
        new = dict(_beside(folders, sys.modules.keys() - before))
        read.update(filter(Path.is_file, new.values()))
        _ours.clear()
        _ours.update(new if has_loaded else old)
        if not has_loaded:
            for name in new:
                del sys.modules[name]
            sys.modules.update(old)


def _beside(folders: set[Path], names: set[str]) -> Iterator[tuple[str, Path]]:
    """The modules that are the user's own. A virtual environment may lie in a folder as well."""
    for name in names:
        variables = getattr(sys.modules[name], "__dict__", {})
        # A package without an `__init__.py` has only its folder.
        if file := variables.get("__file__") or next(iter(variables.get("__path__") or ()), None):
            path, package = Path(file), name.partition(".")[0]
            if any(path.parent == each or path.is_relative_to(each / package) for each in folders):
                yield name, path
