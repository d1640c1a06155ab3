"""The way of a call through the bridge. Every transport comes here through `Bridge.serve`.

1. `call_tool` finds the tool.
2. `call` makes the envelope and checks the caller's roles.
3. `_start` checks the arguments, paces the caller, and gets approval where the risk needs it.
4. `_start_anew` resolves the fallbacks, tells a repeat from a new call, and audits the start.
5. `_wait` runs a `Follower`, which publishes the call and hears from its worker (`serving.py`).
6. `call` renders the outcome. `Following` counts and audits it on the event loop's next turn.

The methods below `_wait` are side roads: repeats, answers to questions, versions, unknown tools.
"""

import asyncio
import contextlib
import math
import time
from functools import partial
from typing import Any

import msgspec
from mcp import MCPError
from mcp_types import INVALID_PARAMS
from msgspec.structs import replace

from toolbus.broker.connection import persist
from toolbus.broker.notices import Question
from toolbus.bus import Bus
from toolbus.model.bounds import MAX_DEPTH, MAX_MESSAGE, MAX_PAYLOAD, too_deep
from toolbus.model.envelopes import TOOLS_CALL, Call, Hop, Outcome, Payload, new_call_id
from toolbus.model.errors import BrokerError, FullError, Kind
from toolbus.model.policy import CONFIRMED_ONCE, STOP
from toolbus.telemetry import tracing
from toolbus.telemetry.logs import current_call
from toolbus.text import values
from toolbus.text.masking import Secrets, current_secrets
from toolbus_bridge.access import approving
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls import chains, spans
from toolbus_bridge.calls.idempotency import STILL_UNDER_WAY, earlier_call, use_key
from toolbus_bridge.calls.repeats.recognition import Recognition, window_for
from toolbus_bridge.calls.repeats.waiters import State, Waiters
from toolbus_bridge.calls.tracking.follower import BROKER_AWAY, Follower, Interest, answer_margin
from toolbus_bridge.calls.tracking.following import Answer, Following
from toolbus_bridge.catalog.directory import Directory
from toolbus_bridge.catalog.listing import Listed
from toolbus_bridge.catalog.version_choice import check_version
from toolbus_bridge.mcp import results
from toolbus_bridge.mcp.conversation import Conversation
from toolbus_bridge.mcp.results import Repeat
from toolbus_bridge.mcp.sessions import Sessions
from toolbus_bridge.mcp.tasks import Tasks
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.refusal import RefusedError, StillRunningError
from toolbus_bridge.model.request import Request
from toolbus_bridge.observers.audit.auditor import Auditor
from toolbus_bridge.observers.preloading import Preloading
from toolbus_bridge.observers.retiring_callers import RetiringCallers

_TOO_DEEP = f"they nest more than {MAX_DEPTH} levels deep"


class UnknownToolError(MCPError):
    """Ours, as against an error of the same code that a mounted server gave."""


class Dispatcher:
    """Methods give an MCP result, or raise MCPError."""

    def __init__(
        self,
        bus: Bus,
        directory: Directory,
        gate: Gate,
        auditor: Auditor,
        following: Following,
        sessions: Sessions,
        tasks: Tasks,
        waiters: Waiters,
    ) -> None:
        self._bus = bus
        self._directory = directory
        self._gate = gate
        self._auditor = auditor
        self._following = following
        self._sessions = sessions
        self._tasks = tasks
        self._waiters = waiters
        self._recognition = Recognition(bus, following, waiters)
        self.retiring_callers = RetiringCallers(bus.retiring_callers)
        self.preloading: Preloading | None = None

    async def call_tool(self, request: Request, key: str | None = None) -> dict[str, Any]:
        """Serve a `tools/call`, under `key` or else the request's own."""
        index, name, key = self._directory.index, request.given["name"], key or request.key
        tool = index.tool(name, request.ranges) or index.tool(name)
        # A repeat can ask for its outcome after the tool has gone.
        if tool := tool or (self._directory.find_unlisted(name) if key else None):
            return await self.call(request, tool, key)
        who = request.client.who
        if (gone := self._directory.find_unlisted(name)) and gone.link.policy.is_retiring:
            self.retiring_callers.note(who.name, gone.link)
        self._auditor.turn_away(who.name, f"{TOOLS_CALL} {name[:128]}", "There is no such tool.")
        self._following.counter.unknown_tool_calls += 1
        hint = self._hint(name, who, gone)
        raise UnknownToolError(INVALID_PARAMS, f"Unknown tool: {name[:128]}.{hint}")

    async def call(self, request: Request, tool: Listed, key: str | None = None) -> dict[str, Any]:
        """Send a request over the bus, to a tool or a library."""
        while True:
            try:
                if (result := await self._serve(request, tool, key)) is not None:
                    return result
            finally:
                if request.waiter:
                    self._waiters.move(request.waiter, State.GONE)
                    request.waiter = None

    async def _serve(
        self, request: Request, tool: Listed, key: str | None
    ) -> dict[str, Any] | None:
        """None if the request joined a call just as that was given up, having changed nothing."""
        with spans.opening(request, parent := request.trace) as span:
            call = self._new_call(request, tool, key, parent)
            current_call.set(call)
            given = [request.arguments, request.meta, request.given.get("uri")]
            current_secrets.set(Secrets(given, lambda: call.sensitive))
            conversation = Conversation(self._bus, self._sessions, request)
            state = request.given.get("requestState")
            resumes = state is not None and not state.startswith(approving.PREFIX)
            try:
                self._gate.check_roles(request, tool)
                if resumes:
                    follower = await self._resume(request, conversation)
                else:
                    follower = await self._start(request, tool, call, key)
                    conversation.is_repeat = follower.adopted
                if self.preloading and not follower.adopted:
                    self.preloading.note(request)
                call, ended = follower.call, await self._wait(request, conversation, follower, key)
            except approving.AskFirstError as asking:
                return asking.result
            except StillRunningError as impatience:
                told = Answer(impatience.outcome(impatience.call), None)
                return results.render(impatience.call, told, request.client.is_modern, wraps=False)
            except RefusedError as refusal:
                ended, conversation.is_repeat = refusal.outcome(call), False
                self._auditor.refuse(call, request, ended)
                if str(refusal) != STILL_UNDER_WAY:
                    self._following.counter.count(call, ended)
            if not isinstance(ended, Outcome):
                self._deliver(request)
                return ended
            repeat = (
                (Repeat.BY_KEY if key else Repeat.BY_ARGUMENTS) if conversation.is_repeat else None
            )
            if repeat and not resumes and ended.caller_left and (key is None or ended.never_ran):
                return None
            keep = key is not None or request.waiter is not None
            is_for_caller = not (request.is_check or request.client.is_stand_in)
            answer = await self._following.answer(call, ended, keep, is_for_caller)
            self._deliver(request, ended.answer)
            spans.describe(span, call, answer)
            return results.render(call, answer, request.client.is_modern, tool.wraps_result, repeat)

    def _deliver(self, request: Request, result: Payload | None = None) -> None:
        """The caller gets an outcome or a task, so an equal call is a new one."""
        if request.waiter:
            self._waiters.answer(request.waiter, result)
            request.waiter = None

    def _new_call(
        self, request: Request, tool: Listed, key: str | None, trace: dict[str, str]
    ) -> Call:
        now, allowed = time.time(), tool.link.policy.deadline
        seconds, patient = min(allowed, request.seconds), request.takes_tasks
        ranges = request.ranges if request.method == TOOLS_CALL else ()
        return Call(
            id=new_call_id(),
            tool=tool.link.tool,
            links=(replace(tool.link, ranges=ranges) if ranges else tool.link,),
            hop=Hop(0, now),
            params=Payload(),
            deadline=now + seconds - answer_margin(seconds),
            bridge=self._bus.process,
            caller=request.client.caller,
            kept=patient or key is not None,
            patient=patient,
            hurried=seconds < allowed,
            method=request.method,
            wants_progress=request.client.send is not None and "progressToken" in request.meta,
            log_level=request.log_level,
            capabilities=request.capabilities,
            trace=tracing.carrier(trace),
            roles=request.client.who.claimed,
            doubted=request.doubted,
        )

    async def _start(self, request: Request, tool: Listed, call: Call, key: str | None) -> Follower:
        """A follower for the call, or for the earlier one that it repeats."""
        needs_clearing = tool.link.policy.risk >= CONFIRMED_ONCE
        # A repeat needs no approval, and one without a key has no time to wait for a turn.
        looks_first = needs_clearing or (key is None and request.client.who.rates)
        if looks_first and (repeat := await self._repeat(request, call, key)):
            return repeat
        try:
            params = self._check(request, tool, call)
            if request.client.who.rates:
                await self._gate.pace(request.client.who, call, params)
            if needs_clearing:
                await self._gate.clear(request, tool, call)
            return await self._start_anew(request, tool, call, params, key)
        except FullError:
            raise RefusedError(Kind.UNAVAILABLE, "found the broker's disk full", 5.0) from None
        except BrokerError:
            raise RefusedError(Kind.UNAVAILABLE, BROKER_AWAY, 5.0, key is None) from None
        except RefusedError as refusal:
            # The tool may have changed since the first request, whose outcome still stands.
            if refusal.never_ran and (repeat := await self._repeat(request, call, key)):
                return repeat
            raise

    def _check(self, request: Request, tool: Listed, call: Call) -> bytes:
        """The request's params as JSON, if the tool may run with them."""
        is_tool = request.method == TOOLS_CALL
        if call.link.ranges or tool.link.policy.is_retiring:
            self._check_version(tool, call)
        params = request.params
        try:
            json = msgspec.json.encode(params)
        except RecursionError:  # The parser, higher up the stack, only just took them.
            raise RefusedError(Kind.VALIDATION, f"got invalid arguments ({_TOO_DEEP})") from None
        if len(json) > MAX_MESSAGE:
            problems: str | None = f"they are over the limit of {MAX_PAYLOAD >> 20} MiB"
        elif len(json) > 2 * MAX_DEPTH and any(map(too_deep, params.values())):
            problems = _TOO_DEEP
        else:
            problems = tool.arguments.problems(request.arguments) if is_tool else None
        if problems:
            raise RefusedError(Kind.VALIDATION, f"got invalid arguments ({problems})")
        return json

    async def _start_anew(
        self, request: Request, tool: Listed, call: Call, params: bytes, key: str | None
    ) -> Follower:
        chain, now = [(tool, call.link)], time.time()
        call.hop.entered, by = now, min(call.deadline, now + tool.link.policy.max_wait)
        if tool.link.policy.fallback:
            who, arguments = request.client.who, request.arguments
            chain, call.hop.failures = await chains.resolve(
                self._directory,
                tool,
                call.link,
                who,
                arguments,
                lambda each: persist(lambda: self._gate.lets_stand_in(who, each, call), by),
            )
            call.links, call.output_schema = tuple(link for _, link in chain), tool.output_schema
        if any(each.provider.may_keep_state for each, _ in chain):
            call.links = await persist(lambda: self._following.affinity.tie(chain, call), by)
        if call.later_links:
            call.links = (*(link.giving_way() for link in call.links[:-1]), call.links[-1])
        if key is None and (window := window_for(request, tool.link.policy, call.has_effects)):
            call.repeat_window, call.kept = window, True
        # The ledger also keeps an approved call from being sent a second time.
        if key is None and (call.kept or call.decision or call.has_effects):
            call.generation = await persist(self._bus.ledger.generation, by)
        # Any bridge may publish a call that a repeat can find, so its record goes first.
        if call.decision:
            await self._auditor.admit(call, request)
        if key is None:
            first = await self._recognition.begin(request, call, by) if call.repeat_window else call
            follower = self._following.follower(first, params, adopted=first is not call)
        else:
            follower = await use_key(
                self._bus, self._following, call, params, key, request.arguments
            )
        if not (call.decision or follower.adopted):
            await self._auditor.admit(call, request)
        return follower

    async def _wait(
        self, request: Request, conversation: Conversation, follower: Follower, key: str | None
    ) -> Outcome | dict[str, Any]:
        """The outcome, or else the result that stands in for it: a task, or a question."""
        follower.listener = conversation.hear
        # A repeat may be in more of a hurry than the call that it follows.
        seconds = request.seconds if follower.adopted else math.inf
        own_deadline = request.came + seconds - answer_margin(seconds)
        can_come_back = key is not None or request.waiter is not None
        patience = request.patience if can_come_back else math.inf
        pause_at = min(own_deadline, request.came + patience)
        try:
            while True:
                if request.takes_tasks and follower.call.kept:
                    ended = await self._tasks.outcome_or_task(follower)
                elif (ended := await follower.run(pause_at)) is None:
                    self._following.continue_alone(follower)
                    if request.waiter or pause_at < own_deadline:
                        raise StillRunningError(follower.call)
                    kind = Kind.TIMEOUT if follower.call.is_safe_to_repeat else Kind.OUTCOME_UNKNOWN
                    raise RefusedError(kind, STILL_UNDER_WAY, never_ran=False)
                if not isinstance(ended, Question):
                    break
                if asking := await conversation.end_round(follower.call, ended):
                    self._following.forget(follower)
                    if request.waiter:
                        self._waiters.move(request.waiter, State.ASKED)
                        request.waiter = None
                    return asking
        except asyncio.CancelledError:
            _give_up(follower, key, request.client.is_disconnected())
            self._following.continue_alone(follower)
            raise
        if self.preloading:  # Once more, since a long call outlasts what was warmed as it began.
            self.preloading.warm_next(request)
        return ended or self._tasks.created(follower.call)

    async def _repeat(self, request: Request, call: Call, key: str | None) -> Follower | None:
        bus, following, policy, first = self._bus, self._following, call.links[0].policy, None
        if key:
            first = await earlier_call(bus, following, call, key, request.arguments)
        elif window_for(request, policy, call.has_effects or bool(policy.fallback)):
            with contextlib.suppress(BrokerError):  # Then a new call cannot begin either.
                first = await self._recognition.find(request, call)
        if first is None:
            return None
        return following.follower(first, msgspec.json.encode(request.params), adopted=True)

    async def _resume(self, request: Request, conversation: Conversation) -> Follower:
        """A follower for the call whose question this request answers."""
        call = await conversation.next_round(request.given["requestState"])
        if call.repeat_window:
            with contextlib.suppress(BrokerError):  # The answer matters more.
                await self._recognition.resume(request, call)
        follower = self._following.follower(call, None, adopted=True)
        await conversation.send_replies()
        return follower

    def _check_version(self, tool: Listed, call: Call) -> None:
        listed = self._directory.index.tools.get(call.tool, [])
        note = partial(self.retiring_callers.note, call.caller)
        check_version(tool, call.link.ranges, listed, self._directory.known_as(call.tool), note)

    def _hint(self, name: str, who: Caller, gone: Listed | None) -> str:
        if gone and gone.link.policy.replacement and who.may_use(gone.link):
            return f" Use {gone.link.policy.replacement} instead."
        hint = len(name) <= 128 and values.suggestion(name, self._directory.index.tools_for(who))
        return f" {hint}" if hint else ""


def _give_up(follower: Follower, key: str | None, is_disconnected: bool) -> None:
    """A timeout looks just like a person's Stop, and a caller with a key may come back."""
    if key is None:
        follower.leave(Interest.ATTEMPT_ONLY)
    elif is_disconnected:
        pass
    elif follower.call.link.policy.on_cancel == STOP:
        follower.cancel()
    elif not follower.adopted:
        follower.leave(Interest.IF_STARTED)
