"""Joins a list of steps into one function, in the bridge and in a worker alike."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

Work = TypeVar("Work")
Result = TypeVar("Result")


def chain(
    steps: Sequence[Callable[..., Awaitable[Result]]],
    last: Callable[[Work], Awaitable[Result]],
    parts: Mapping[str, object],
) -> Callable[[Work], Awaitable[Result]]:
    """Each step takes the `parts` that it names, then the steps below it, then the work."""
    below = last
    for step in reversed(steps):
        *names, _below, _work = inspect.signature(step).parameters
        below = partial(step, *(parts[name] for name in names), below)
    return below
