"""Anything that can be called, such as a `functools.partial` or an object, seen as a function."""

import inspect
import types
import typing
from collections.abc import Callable
from functools import partial
from typing import Any


def function_in(given: Any) -> Any:
    """What has the hints and the code: the function that a partial binds, or a `__call__`."""
    while isinstance(given, partial):
        given = given.func
    # An object that decorates a function has copied its hints.
    is_function = inspect.isroutine(given) or hasattr(given, "__wrapped__")
    return given if is_function else given.__call__


def name_of(given: Any) -> str:
    if name := getattr(given, "__name__", None):
        return str(name)
    return name_of(given.func) if isinstance(given, partial) else type(given).__name__


def docstring_of(given: Any) -> str:
    if isinstance(given, partial):
        own = vars(given).get("__doc__")
        return inspect.cleandoc(own) if own else docstring_of(given.func)
    if (function := function_in(given)) is given:
        return inspect.getdoc(given) or ""
    # A dataclass without a docstring is given its signature for one.
    texts = (each for each in (given.__doc__, function.__doc__) if each)
    return "\n\n".join(
        inspect.cleandoc(each) for each in texts if not each.startswith(f"{type(given).__name__}(")
    )


def parameters_of(given: Any) -> list[inspect.Parameter]:
    """What a partial has bound is left out, so no caller can read or replace it."""
    if not isinstance(given, partial):
        return list(inspect.signature(given).parameters.values())
    # Made afresh, because `inspect` forgets the bound arguments after an `update_wrapper`.
    left = inspect.signature(partial(given.func, *given.args, **given.keywords)).parameters
    offered = {each.name for each in parameters_of(given.func)} - given.keywords.keys()
    return [each for each in left.values() if each.name in offered]


def hints_of(given: Any) -> dict[str, Any]:
    """Raises NameError for a hint that cannot be resolved."""
    function = function_in(given)
    if isinstance(given, partial):
        # The type of a bound pool or client is often imported only for the type checker.
        used = {"return", *(each.name for each in parameters_of(given))}
        function = types.SimpleNamespace(
            __annotations__={
                name: hint
                for name, hint in getattr(function, "__annotations__", {}).items()
                if name in used
            },
            __wrapped__=function,
        )
    return typing.get_type_hints(function, include_extras=True)


def is_generator(given: Any) -> bool:
    """Whether it yields, even from behind decorators."""
    inner = inspect.unwrap(function_in(given))
    return inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)


def returning_a_list(given: Any) -> Callable[..., Any]:
    """A generator as a function that gives all that it yields."""

    async def gathered(**arguments: Any) -> list[Any]:
        return [each async for each in given(**arguments)]

    is_async = inspect.isasyncgenfunction(inspect.unwrap(function_in(given)))
    return gathered if is_async else lambda **arguments: list(given(**arguments))
