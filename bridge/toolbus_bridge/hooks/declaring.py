"""How a file declares its hooks."""

import fnmatch
import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_bridge.hooks.tool_call import ToolCall
from toolbus_bridge.hooks.tool_result import ToolResult

_read_timeout = values.duration("10ms", "10m")


class Proceed(Protocol):
    async def __call__(self, call: ToolCall, *, approval: str | None = None) -> ToolResult:
        """Let the call go on. With `approval`, a person must allow it, and is shown that reason."""


Function = Callable[[ToolCall, Proceed], Awaitable[ToolResult]]
F = TypeVar("F", bound=Function)


@dataclass(frozen=True, eq=False)
class Hook:
    name: str
    function: Function
    patterns: tuple[str, ...]
    timeout: float
    matches: Callable[[str], object]


class Hooks:
    """Rules that a bridge applies to calls. Name their file in `[bridge] hooks`."""

    def __init__(self) -> None:
        self._declared: list[Hook] = []

    def around(self, *tools: str, timeout: float | str = "5s") -> Callable[[F], F]:
        """Wrap each call of these tools, given by name or glob, in `async def hook(call, proceed)`.

        `timeout` is for the hook's own work. Its wait in `proceed` does not count.
        """
        if not (tools and all(each and isinstance(each, str) for each in tools)):
            raise SetupError('Give around() the tools, as in @hooks.around("pay*") or ("*")')
        try:
            seconds = _read_timeout(timeout)
        except ValueError as expected:
            raise SetupError(f"A hook's timeout must be {expected}") from None
        matches = re.compile("|".join(map(fnmatch.translate, tools))).match

        def declare(function: F) -> F:
            name = getattr(function, "__name__", type(function).__name__)
            if not _can_be_hook(function):
                raise SetupError(f"Write the hook as `async def {name}(call, proceed)`")
            self._declared.append(Hook(name, function, tools, seconds, matches))
            return function

        return declare


def declared_in(hooks: Hooks) -> list[Hook]:
    return hooks._declared


def _can_be_hook(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind("call", "proceed")
    except TypeError:
        return False
    return inspect.iscoroutinefunction(function)
