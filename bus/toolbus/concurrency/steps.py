"""Joins a list of steps into one function, in the bridge and in a worker alike."""

import functools
import inspect
import itertools
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

Work = TypeVar("Work")
Result = TypeVar("Result")
Step = TypeVar("Step", bound=Callable[..., Any])
Run = Callable[[Work], Awaitable[Result]]
Condition = Callable[[Any], object]

_for_traits: dict[Callable[..., Any], Condition] = {}
_for_work: dict[Callable[..., Any], Condition] = {}


def only_for(condition: Condition) -> Callable[[Step], Step]:
    """Leave a step out for all work whose traits fail the condition, which then costs nothing."""
    return functools.partial(_mark, _for_traits, condition)


def only_if(condition: Condition) -> Callable[[Step], Step]:
    """Skip a step by what the work is like when it gets there, which spares it a coroutine."""
    return functools.partial(_mark, _for_work, condition)


def chain(
    steps: Sequence[Callable[..., Awaitable[Result]]],
    last: Run[Work, Result],
    parts: Mapping[str, object],
) -> Run[Work, Result]:
    """Each step takes the `parts` that it names, then the steps below it, then the work."""
    if marked := [step.__name__ for step in steps if step in _for_traits]:
        raise TypeError(f"This chain knows no traits, so {marked[0]} cannot use only_for.")
    return _joined(steps, last, parts)


def chain_by_traits(
    steps: Sequence[Callable[..., Awaitable[Result]]],
    last: Run[Work, Result],
    parts: Mapping[str, object],
    traits_of: Callable[[Work], Hashable],
) -> Run[Work, Result]:
    """The same, but from the first step that is `only_for` some work, each kind has its own chain.

    The traits are read when the work gets to that step, and must hold from there on.
    """
    for_all = [*itertools.takewhile(lambda step: step not in _for_traits, steps)]

    @functools.lru_cache(maxsize=256)
    def chain_for(traits: Hashable) -> Run[Work, Result]:
        rest = steps[len(for_all) :]
        needed = [step for step in rest if step not in _for_traits or _for_traits[step](traits)]
        return _joined(needed, last, parts)

    return _joined(for_all, lambda work: chain_for(traits_of(work))(work), parts)


def _joined(
    steps: Sequence[Callable[..., Awaitable[Result]]],
    below: Run[Work, Result],
    parts: Mapping[str, object],
) -> Run[Work, Result]:
    for step in reversed(steps):
        *names, _below, _work = inspect.signature(step).parameters
        bound = functools.partial(step, *(parts[name] for name in names), below)
        below = _either(_for_work[step], bound, below) if step in _for_work else bound
    return below


def _mark(marks: dict[Callable[..., Any], Condition], condition: Condition, step: Step) -> Step:
    marks[step] = condition
    return step


def _either(
    condition: Callable[[Work], object], step: Run[Work, Result], below: Run[Work, Result]
) -> Run[Work, Result]:
    return lambda work: step(work) if condition(work) else below(work)
