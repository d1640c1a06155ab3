"""What a running tool can learn about its call, say to its caller, and ask of it."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Generator
from typing import Any

import msgspec

from toolbus.broker.notices import LOG_LEVELS, Log, Progress, is_wanted
from toolbus_workers.runtime.caller import UnansweredError
from toolbus_workers.runtime.job_attempt import JobAttempt
from toolbus_workers.sources.python.hints.schemas import encode_model
from toolbus_workers.sources.python.hints.shapes import shape_of

_MAX_MESSAGE = 4000


class _Sent:
    """Awaiting this is optional, so `async` and plain tools call the same methods."""

    def __await__(self) -> Generator[None, None, None]:
        yield from asyncio.sleep(0).__await__()


class Context:
    """Add a parameter of this type to a tool. It is not part of the tool's schema.

    An `async` tool awaits `elicit`, `sample` and `roots`; a plain one just calls them. They raise
    ToolError if the client cannot answer, or does not.
    """

    def __init__(self, run: JobAttempt) -> None:
        self._run = run
        self.call_id: str = run.job.call.id
        """The same on every attempt and every fallback of this call."""
        self.caller: str = run.job.call.caller
        self.attempt: int = len(run.job.history)
        """1 on this tool's first attempt."""

    @property
    def seconds_left(self) -> float:
        """Until this attempt is stopped, by its timeout or by the call's deadline."""
        return self._run.seconds_left

    @property
    def cancelled(self) -> bool:
        """Whether the caller has gone, so that the tool may stop at a safe point.

        It turns false again if a repeat joins the call.
        """
        return self._run.job.cancelled or self._run.job.repeat_due is not None

    @property
    def idempotency_key(self) -> str:
        """The caller's key, or else the call id. Pass it on to services that take one."""
        return str(self._run.job.meta.get("toolbus/idempotency-key", self.call_id))

    def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> Awaitable[None]:
        """Tell the caller how far the work is. This also restarts the attempt's timeout."""
        total = float(total) if total is not None and math.isfinite(total) else None
        text = None if message is None else printable(message, _MAX_MESSAGE)
        self._run.report(Progress(float(progress), total, text))
        return _Sent()

    def log(self, level: str, data: object, logger: str | None = None) -> Awaitable[None]:
        """Send a log message to the caller, if it takes them at this level, such as "info"."""
        if level not in LOG_LEVELS:
            raise ValueError(f"a log level is one of {', '.join(LOG_LEVELS)}, not {level!r}")
        job = self._run.job
        if is_wanted(level, job.call.log_level):
            json = msgspec.json.encode(data, enc_hook=encode_model)
            if len(json) > job.bus.payloads.inline_limit:
                json = msgspec.json.encode(f"{json[:_MAX_MESSAGE].decode(errors='ignore')}...")
            name = None if logger is None else printable(logger, 200)
            self._run.report(Log(level, msgspec.Raw(json), name))
        return _Sent()

    def add_cost(self, amount: float) -> None:
        """Add to what this call has cost, in a unit of your choice."""
        if not math.isfinite(amount):
            raise ValueError(f"a cost must be a finite number, not {amount}")
        self._run.record.cost += float(amount)

    def elicit(self, message: str, form: type | dict[str, Any]) -> Any:
        """Ask the caller's user to fill in a form: a class with simple fields, or a JSON Schema.

        Gives the filled form, or None if the user declined.
        """

        async def asked() -> Any:
            shape = shape_of(dict if isinstance(form, dict) else form)
            schema = form if isinstance(form, dict) else _form_schema(shape.schema())
            params = {"message": message, "requestedSchema": schema}
            result = await self._run.ask_one("elicitation/create", params)
            if result.get("action") != "accept":
                return None
            try:
                return shape.read(result.get("content") or {})
            except msgspec.ValidationError as error:
                raise UnansweredError(f"The answer does not fit the form: {error}.") from None

        return self._run.for_tool(asked())

    def sample(
        self, messages: str | list[dict[str, Any]], max_tokens: int = 1000, **params: Any
    ) -> Any:
        """Ask the caller's model. Takes and gives what `sampling/createMessage` does."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": {"type": "text", "text": messages}}]
        params = {"messages": messages, "maxTokens": max_tokens, **params}
        return self._run.for_tool(self._run.ask_one("sampling/createMessage", params))

    def roots(self) -> Any:
        """The caller's roots, each a dict with a `uri`."""

        async def asked() -> Any:
            return (await self._run.ask_one("roots/list", {})).get("roots", [])

        return self._run.for_tool(asked())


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


def attempt_of(context: Context) -> JobAttempt:
    """For mounts, which pass on more than a tool's author needs."""
    return context._run


def printable(text: object, limit: int) -> str:
    """A tool's text, cut to `limit` characters, that can be written as UTF-8."""
    return str(text)[:limit].encode(errors="replace").decode()
