"""Suggestions for the arguments of a prompt or the variables of a resource template."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

from toolbus.config import values
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import InvalidArgumentsError, UnusableResultError
from toolbus_workers.sources.python.callables import is_generator
from toolbus_workers.sources.python.executor import Executor
from toolbus_workers.sources.python.hints.schemas import choices_of
from toolbus_workers.sources.python.signature import Signature

Completers = Mapping[str, Callable[..., Any]]

_MAX_VALUES = 100  # MCP's limit


class Completions:
    """Raises TypeError or NameError for functions that cannot complete this signature."""

    def __init__(self, signature: Signature, functions: Completers) -> None:
        if not isinstance(functions, Mapping):
            raise TypeError('complete must be a dict, such as {"name": function}')
        self._names = list(signature.parameters)
        self._functions = {name: self._check(name, each) for name, each in functions.items()}
        self._choices = {
            name: [_text(choice) for choice in choices]
            for name, parameter in signature.parameters.items()
            if (choices := choices_of(parameter.annotation))
        }

    def __bool__(self) -> bool:
        return bool(self._functions or self._choices)

    def _check(self, name: str, function: Callable[..., Any]) -> Signature:
        if name not in self._names:
            hint = values.nearest(str(name), self._names) if self._names else ""
            raise TypeError(f"complete names {name!r}, which it does not take. {hint}")
        if not callable(function):
            raise TypeError(f"complete needs a function for {name}, not {function!r}")
        if is_generator(function):
            raise TypeError(f"the function that completes {name} must return a list, not yield")
        signature = Signature(function)
        if not signature.parameters:
            raise TypeError(f"the function that completes {name} must take the text typed so far")
        for other in list(signature.parameters)[1:]:
            if other not in self._names:
                raise TypeError(f"the function that completes {name} takes the unknown {other!r}")
        return signature

    async def complete(
        self,
        name: str,
        typed: str,
        chosen: dict[str, Any],
        executor: Executor,
        attempt: RunningAttempt,
    ) -> dict[str, Any]:
        """The MCP result, given the text of `name` so far and the arguments already `chosen`."""
        if not (signature := self._functions.get(name)):
            start = typed.casefold()
            choices = self._choices.get(name, ())
            return _result(each for each in choices if each.casefold().startswith(start))
        first, *others = signature.parameters
        given = {other: chosen[other] for other in others if other in chosen}
        try:
            arguments = signature.convert(given | {first: typed})
        except InvalidArgumentsError:
            return _result([])  # The form is still being filled in.
        found = await executor.run(signature, arguments, attempt)
        if isinstance(found, str | bytes) or not isinstance(found, Iterable):
            raise UnusableResultError(f"the completions of {name} are not a list")
        return _result(found)


def _result(found: Iterable[object]) -> dict[str, Any]:
    texts = [_text(each) for each in itertools.islice(found, _MAX_VALUES + 1)]
    has_more = len(texts) > _MAX_VALUES
    total = {} if has_more else {"total": len(texts)}
    return {"completion": {"values": texts[:_MAX_VALUES], "hasMore": has_more, **total}}


def _text(choice: object) -> str:
    return str(choice.value if isinstance(choice, Enum) else choice)
