"""Joins a list of steps into one function, in the bridge and in a worker alike."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

Work = TypeVar("Work")
Result = TypeVar("Result")
Step = TypeVar("Step", bound=Callable[..., Any])
Run = Callable[[Work], Awaitable[Result]]

_conditions: dict[Callable[..., Any], Callable[[Any], object]] = {}


def only_if(condition: Callable[[Any], object]) -> Callable[[Step], Step]:
    """Skip a step for work that it has nothing to do with, which spares that work a coroutine."""

    def mark(step: Step) -> Step:
        _conditions[step] = condition
        return step

    return mark


def chain(
    steps: Sequence[Callable[..., Awaitable[Result]]],
    last: Run[Work, Result],
    parts: Mapping[str, object],
) -> Run[Work, Result]:
    """Each step takes the `parts` that it names, then the steps below it, then the work."""
    below = last
    for step in reversed(steps):
        *names, _below, _work = inspect.signature(step).parameters
        bound = partial(step, *(parts[name] for name in names), below)
        below = _either(_conditions[step], bound, below) if step in _conditions else bound
    return below


def _either(
    condition: Callable[[Work], object], step: Run[Work, Result], below: Run[Work, Result]
) -> Run[Work, Result]:
    return lambda work: step(work) if condition(work) else below(work)
