"""What a running tool can learn about its call, say to its caller, and ask of it."""

import asyncio
import json
import math
import threading
from collections.abc import Awaitable, Coroutine, Generator, Mapping
from functools import partial
from typing import Any

import msgspec

from toolbus.broker.notices import LOG_LEVELS
from toolbus.model.envelopes import Call
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.questions import UnansweredError, can_ask, results_of
from toolbus_workers.sources.python import inner_calls
from toolbus_workers.sources.python.credentials import OwnCredentials
from toolbus_workers.sources.python.hints.shapes import Shape
from toolbus_workers.sources.python.results import encode


class _Sent:
    """Awaiting this is optional, so `async` and plain tools call the same methods."""

    def __await__(self) -> Generator[None, None, None]:
        yield from asyncio.sleep(0).__await__()


class Context:
    """Add a parameter of this type to a tool. It is not part of the tool's schema.

    An `async` tool awaits `elicit`, `sample` and `roots`; a plain one just calls them. They raise
    ToolError if the client cannot answer, or does not.
    """

    def __init__(
        self, attempt: RunningAttempt, credentials: OwnCredentials, state: Any = None
    ) -> None:
        self._attempt, self._credentials = attempt, credentials
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self.call_id: str = attempt.call.id
        """The same on every attempt and every fallback of this call."""
        self.attempt: int = attempt.number
        """1 on this tool's first attempt."""
        self.state: Any = state
        """What the Toolset's lifespan has yielded, or None without one."""

    @property
    def caller(self) -> str:
        return self._personal("caller").caller

    @property
    def roles(self) -> tuple[str, ...]:
        """The caller's, whether its token or the bridge's file gives them."""
        return self._personal("roles").caller_roles

    @property
    def claims(self) -> dict[str, Any]:
        """Those of the caller's JWT that its issuer's `claims` setting names."""
        return dict(json.loads(self._personal("claims").claims or "{}"))

    @property
    def seconds_left(self) -> float:
        """Until this attempt is stopped, by its timeout or by the call's deadline."""
        return self._attempt.seconds_left

    @property
    def cancelled(self) -> bool:
        """Whether the caller has gone, so that the tool may stop at a safe point.

        It turns false again if a repeat joins the call.
        """
        return self._attempt.has_lost_its_caller

    @property
    def idempotency_key(self) -> str:
        """The caller's key, or else the call id. Pass it on to services that take one."""
        return str(self._attempt.meta.get("toolbus/idempotency-key", self.call_id))

    def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> Awaitable[None]:
        """Tell the caller how far the work is. This also restarts the attempt's timeout."""
        self._attempt.progress(progress, total, message)
        return _Sent()

    def log(self, level: str, data: object, logger: str | None = None) -> Awaitable[None]:
        """Send a log message to the caller, if it takes them at this level, such as "info"."""
        if level not in LOG_LEVELS:
            raise ValueError(f"a log level is one of {', '.join(LOG_LEVELS)}, not {level!r}")
        self._attempt.log(level, partial(encode, data), logger)
        return _Sent()

    def add_cost(self, amount: float) -> None:
        """Add to what this call has cost, in a unit of your choice."""
        if not math.isfinite(amount):
            raise ValueError(f"a cost must be a finite number, not {amount}")
        self._attempt.add_cost(float(amount))

    def credential(self, name: str) -> Any:
        """The secret that this caller has stored under `name`. Logs mask it from now on.

        An `async` tool awaits this. If there is none, it raises, and the caller is told how to
        add one. With the name in the tool's `credentials`, that happens before the tool starts.
        """
        return self._for_tool(self._credentials.get(name))

    def call(
        self, tool: str, arguments: Mapping[str, object] | None = None, *, step: str | None = None
    ) -> Any:
        """Call another tool through the bus, with this caller's rights. An `async` tool awaits it.

        Gives its structured result, or else its text. Raises CallError. If this tool runs again,
        a finished step gives its stored outcome. `step` names it, where its order could vary.
        """
        make = self._attempt.call_tool(tool, inner_calls.encoded(tool, arguments, step), step)
        return self._for_tool(inner_calls.value_of(make))

    def elicit(self, message: str, form: type | dict[str, Any]) -> Any:
        """Ask the caller's user to fill in a form: a class with simple fields, or a JSON Schema.

        Gives the filled form, or None if the user declined.
        """

        async def asked() -> Any:
            shape = Shape(dict if isinstance(form, dict) else form)
            schema = form if isinstance(form, dict) else _form_schema(shape.schema)
            params = {"message": message, "requestedSchema": schema}
            result = await self._ask("elicitation/create", params)
            if result.get("action") != "accept":
                return None
            try:
                return shape.read(result.get("content") or {})
            except msgspec.ValidationError as error:
                raise UnansweredError(f"The answer does not fit the form: {error}.") from None

        return self._for_tool(asked())

    def sample(
        self, messages: str | list[dict[str, Any]], max_tokens: int = 1000, **params: Any
    ) -> Any:
        """Ask the caller's model. Takes and gives what `sampling/createMessage` does."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": {"type": "text", "text": messages}}]
        params = {"messages": messages, "maxTokens": max_tokens, **params}
        return self._for_tool(self._ask("sampling/createMessage", params))

    def roots(self) -> Any:
        """The caller's roots, each a dict with a `uri`."""

        async def asked() -> Any:
            return (await self._ask("roots/list", {})).get("roots", [])

        return self._for_tool(asked())

    def _personal(self, name: str) -> Call:
        because = f"has cache_shared, and reads ctx.{name}"
        self._attempt.keep_from_cache(because, only_if_shared=True)
        return self._attempt.call

    async def _ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        request = {"method": method, "params": params}
        self._attempt.keep_from_cache()  # Even that the client cannot answer shapes the result.
        if not can_ask(self._attempt.call.capabilities, request):
            raise UnansweredError(f"This needs {method}, which the client does not offer.")
        # A newer client may come back without the answer, and is then asked again.
        while True:
            result = results_of(await self._attempt.ask({"1": request})).get("1")
            if isinstance(result, dict):
                return result

    def _for_tool(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Something to await, on the event loop. In a tool's own thread, the result."""
        if threading.get_ident() == self._thread:
            return work
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _form_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """A class's schema, in the flat subset that elicitation allows."""

    def flat(field: dict[str, Any]) -> dict[str, Any]:
        field = {key: value for key, value in field.items() if value is not None}
        if reference := field.pop("$ref", None):
            return flat(schema["$defs"][reference.rpartition("/")[2]] | field)
        if options := [each for each in field.pop("anyOf", []) if each.get("type") != "null"]:
            return flat(options[0] | field)
        items = {"items": flat(field["items"])} if "items" in field else {}
        return ({"type": "string"} if "enum" in field else {}) | field | items

    properties = {name: flat(field) for name, field in schema["properties"].items()}
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}
