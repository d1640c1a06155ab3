"""One run of one hook, in two halves: up to `proceed`, and from its result on.

The hook has a task of its own, and `proceed` only hands the call back to the request's task. So
nothing that a hook does can start a tool twice, stop one, or hold up an answer past its timeout.
"""

import asyncio
import contextvars
import inspect
import logging
import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from toolbus.concurrency.background import Background
from toolbus.model import errors
from toolbus.model.errors import RETRIED, Cause, Kind
from toolbus.model.hook_marks import Did
from toolbus.model.sealed_json import SealedJson
from toolbus.telemetry import tracing
from toolbus.telemetry.masking import Secrets, current_secrets, hidden
from toolbus_bridge.hooks.declaring import Hook
from toolbus_bridge.hooks.document import Document
from toolbus_bridge.hooks.tool_call import ToolCall, arguments_of
from toolbus_bridge.hooks.tool_result import Snapshot, ToolResult, result_of, snapshot_of

log = logging.getLogger(__name__)

_MAX_SAID = 1000
_REFUSALS = {
    errors.PermissionDeniedError: Kind.PERMISSION,
    errors.NotFoundError: Kind.NOT_FOUND,
    errors.RateLimitError: Kind.RATE_LIMIT,
    errors.TransientError: Kind.TRANSIENT,
    errors.ToolError: Kind.FAILED,
}


@dataclass(eq=False)
class StoppedError(Exception):
    """A hook has refused the call, or has failed."""

    hook: str
    did: Did
    what: str
    """The rest of a sentence that starts with the hook's name. A model may read it."""
    kind: Kind = Kind.FAILED
    retry_after: float | None = None

    def __str__(self) -> str:
        return f"the hook {self.hook} {self.what}"

    @property
    def cause(self) -> str:
        """Empty if the hook has refused for good."""
        return Cause.HOOK if self.did is Did.FAILED or self.kind in RETRIED else ""


class Proceeded(NamedTuple):
    arguments: Document
    """Its `json` counts, which `HookRun.seal` can reach here."""
    approval: str | None


class HookRun:
    def __init__(self, hook: Hook, call: ToolCall, sensitive: set[str]) -> None:
        self.hook = hook
        self._call = call
        self._sensitive = sensitive
        self._documents = [arguments_of(call)]
        self._seconds_left = hook.timeout
        loop = asyncio.get_running_loop()
        self._reached: asyncio.Future[Proceeded] = loop.create_future()
        self._result: asyncio.Future[ToolResult] = loop.create_future()
        self._ended: asyncio.Future[Snapshot | StoppedError] = loop.create_future()
        self._paused_at = math.inf
        self._has_result = False
        self._context = contextvars.copy_context()

    async def begin(self, background: Background, by: float = math.inf) -> Proceeded | Snapshot:
        """Run it up to `proceed`, or to an answer of its own. Raises StoppedError."""
        self._task = background.spawn(self._run(), self._context)
        await self._wait(min(self._seconds_left, by - time.time()), self._reached)
        return self._verdict() if self._ended.done() else self._reached.result()

    def check(self) -> None:
        """Raises StoppedError unless it still waits in `proceed`."""
        if self._ended.done():
            self._verdict()

    async def finish(self, result: Snapshot) -> Snapshot:
        """Give it the result, and run it to its end. Raises StoppedError."""
        self.check()
        if self._result.cancelled():
            raise self._fault("did not wait for proceed")
        self._context.run(current_secrets.set, current_secrets.get())
        self._result.set_result(result_of(result))
        await self._wait(self._seconds_left)
        return self._verdict()

    def seal(self) -> None:
        """Encrypt the arguments that the hook holds while it waits."""
        for each in self._documents:
            if isinstance(each.json, bytes):
                each.json = SealedJson(each.json)

    def close(self) -> None:
        """There will be no result, so `proceed` raises CancelledError. Nothing waits for that."""
        self._ended.cancel()
        self._result.cancel()
        self._task.cancel()

    async def _wait(self, seconds: float, *others: asyncio.Future[Any]) -> None:
        began, self._paused_at = time.monotonic(), math.inf
        await asyncio.wait(
            [self._ended, *others], timeout=max(0, seconds), return_when=asyncio.FIRST_COMPLETED
        )
        # A hook that has blocked the loop is done by now, but late.
        self._seconds_left -= (took := self._paused_at - began)
        if took > seconds:
            self._end(fault := self._fault("ran out of time"))
            raise fault

    def _verdict(self) -> Snapshot:
        if isinstance(verdict := self._ended.result(), StoppedError):
            raise verdict
        return verdict

    def _end(self, verdict: Snapshot | StoppedError) -> None:
        """The first verdict stands, whatever the hook goes on to do."""
        if not self._ended.done():
            self._paused_at = time.monotonic()
            self._ended.set_result(verdict)

    def _fault(self, what: str, error: BaseException | None = None) -> StoppedError:
        log.error("The hook %s %s, for %s.", self.hook.name, what, self._call.tool, exc_info=error)
        return StoppedError(self.hook.name, Did.FAILED, what)

    async def _proceed(self, call: ToolCall, *, approval: str | None = None) -> ToolResult:
        if self._ended.done() or self._reached.done():
            if not self._ended.done():
                self._end(self._fault("called proceed twice"))
            raise asyncio.CancelledError
        if not isinstance(call, ToolCall):
            raise TypeError(f"proceed() takes the call, not a {type(call).__name__}")
        if not (approval is None or (approval and isinstance(approval, str))):
            raise TypeError("approval is the reason that the approver is shown, or None")
        passed = arguments_of(call)
        passed.json = passed.settled()
        self._documents[0].settled()  # Nothing stays parsed while the call waits.
        self._documents.append(passed)
        self._paused_at = time.monotonic()
        self._reached.set_result(Proceeded(passed, approval and self._quoted(approval)))
        result = await self._result
        self._has_result = True
        return result

    async def _run(self) -> None:
        attributes = {"toolbus.hook": self.hook.name, "gen_ai.tool.name": self._call.tool}
        with tracing.span(f"hook {self.hook.name}", attributes) as span:
            try:
                returned = await self.hook.function(self._call, self._proceed)
                if not self._ended.done():
                    self._end(self._judge_return(returned))
            except BaseException as error:  # Even `sys.exit()` ends only this call.
                if not self._ended.done():
                    self._end(self._judge_exception(error))
            if not self._ended.cancelled() and isinstance(it := self._ended.result(), StoppedError):
                tracing.mark_failed(span, it.kind, str(it))

    def _judge_return(self, returned: object) -> Snapshot | StoppedError:
        if inspect.iscoroutine(returned):
            returned.close()
            return self._fault("returned a coroutine, which it has to await")
        if self._reached.done() and not self._has_result:
            return self._fault("did not wait for proceed")
        if not isinstance(returned, ToolResult):
            return self._fault(f"returned {type(returned).__name__}, and no result")
        return snapshot_of(returned)

    def _judge_exception(self, error: BaseException) -> StoppedError:
        kind = next((kind for type_, kind in _REFUSALS.items() if isinstance(error, type_)), None)
        if kind is None:
            self._learn_secrets()
            return self._fault(f"failed with an unexpected {type(error).__name__}", error)
        said = self._quoted(str(error)).rstrip(".")
        what = f"refused ({said})" if said else "refused"
        retry_after = error.retry_after if isinstance(error, errors.RateLimitError) else None
        return StoppedError(self.hook.name, Did.REFUSED, what, kind, retry_after)

    def _quoted(self, text: str) -> str:
        return contextvars.copy_context().run(self._masked, text)

    def _masked(self, text: str) -> str:
        self._learn_secrets()
        return quoted(text)

    def _learn_secrets(self) -> None:
        """An earlier hook may have changed the arguments, so the call's secrets lack some."""
        known = [*map(_readable, self._documents)]
        others = (secrets := current_secrets.get()) and secrets.values
        current_secrets.set(Secrets(known, lambda: self._sensitive).with_others(others or ()))


def quoted(text: str) -> str:
    """A hook's words, for a text that is stored. They are masked before the cut."""
    return hidden(text.encode(errors="replace").decode())[:_MAX_SAID]


def _readable(document: Document) -> object:
    try:
        return msgspec.json.decode(bytes(document.json))
    except ArgumentsGoneError:
        return None


class ArgumentsGoneError(Exception):
    """A hook reads the arguments of a task that began before its tool had hooks."""


class GoneArguments:
    """Stands for large arguments that are no longer kept. Many hooks never read them."""

    def __bytes__(self) -> bytes:
        raise ArgumentsGoneError("the task's arguments are no longer kept")
