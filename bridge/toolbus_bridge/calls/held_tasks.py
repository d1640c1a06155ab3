"""Tasks whose call waits for an approver. Such a task has the id of its request for approval.

It is only a record, so it outlives its bridge. Whichever bridge sees it approved sends it down the
path, under a call id that was stored first. So it runs once, however often it is started.
A bridge that has lost its lease may only be frozen, so no task ends before its call is barred.
"""

import contextlib
import contextvars
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

import msgspec
from mcp import MCPError
from msgspec.structs import replace

from toolbus.concurrency.background import Background, every
from toolbus.model.call_ids import new_call_id
from toolbus.model.codec import FormatError
from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.outcomes import Outcome
from toolbus.model.payload import Payload
from toolbus.model.recent import Recent
from toolbus.stores.keys import Keys
from toolbus.stores.ledger import Ledger
from toolbus.stores.payloads import PayloadGoneError, Payloads
from toolbus_bridge.access.approval_waits import LEASE, RENEW_EVERY, Wait, WaitState
from toolbus_bridge.access.approvals import APPROVAL_ID, Approval, Status
from toolbus_bridge.access.approving import refusal_for, waits_for
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.submission import Submission
from toolbus_bridge.model.action_result import ActionResult
from toolbus_bridge.model.client import Channel, Client
from toolbus_bridge.model.events import Events, Refused
from toolbus_bridge.model.refusal import NO_WORKER, RefusedError
from toolbus_bridge.model.replies import Answer, HeldTask, Reply, Task
from toolbus_bridge.model.request import KEY, Request

Acting = Callable[[str, str, Mapping[str, object], str], AbstractAsyncContextManager[ActionResult]]
"""Puts on record who is about to do what, and then how it went."""
_INLINE = 16 * 1024
"""Each poll reads the record, so larger params are stored beside it."""
_STARTING = "It was approved, and is about to start."
_IN_DOUBT = "lost its bridge as it started, and could not be started again"


class _TaskChannel(Channel):
    takes_tasks = has_task = wants_progress = True

    def __init__(self, first: Call) -> None:
        self.capabilities, self.token_id = first.capabilities, first.token_id


@dataclass
class HeldTasks:
    """Methods can raise BrokerError."""

    _gate: Gate
    _keys: Keys
    _ledger: Ledger
    _payloads: Payloads
    _events: Events
    _background: Background
    _acting: Acting
    _call_tool: Callable[[Request], Awaitable[Reply]]
    _over: Recent[str, None] = field(default_factory=lambda: Recent(100_000))
    """The ids that the sweep need not read again."""

    async def hold(self, submission: Submission, approval: Approval) -> HeldTask | None:
        """The request's task, which an equal call shares. None if it cannot have that one."""
        request, waits = submission.request, self._gate.waits
        while not (wait := await waits.read(approval.id)).task:
            # Its key and its trace may have come in headers.
            meta = request.meta | submission.call.trace
            meta |= {KEY: submission.key} if submission.key else {}
            # The hooks will run again, so they must not find their own changes.
            json = msgspec.json.encode(
                {**request.whole, "arguments": request.sent_arguments, "_meta": meta}
            )
            store = "payloads" if len(json) > _INLINE else "keys"
            size = len(json) + len(msgspec.json.encode(submission.call))
            await self._gate.approvals.take_space(store, submission.call, size)
            until = 2 * approval.expires - approval.asked
            params = await self._payloads.pack(json, None, until, by=0, inline=_INLINE)
            first = replace(submission.call, params=params)
            held = Wait(approval.id, WaitState.HELD, task=first, revision=wait.revision)
            await self._keys.note_owner(first.caller, approval.id, approval.asked)
            if await waits.write(replace(held, has_had_turn=request.has_had_turn)):
                return HeldTask(first, approval.id, waits_for(approval), approval.expires)
        if wait.is_over or (await self._request(wait)).key != submission.key:
            return None
        return HeldTask(wait.task, approval.id, waits_for(approval), approval.expires)

    async def find(self, task_id: str, caller: str) -> HeldTask | None:
        """The caller's task as it stands. Looking at one moves it on."""
        if not APPROVAL_ID.fullmatch(task_id):
            return None
        wait = await self._gate.waits.read(task_id)
        if not wait.task or wait.task.caller != caller:
            return None
        return await self._advance(wait, wait.task)

    async def cancel(self, approval_id: str, by: str) -> bool:
        """Withdraw a request, which ends its task if it has one. False if it is too late."""
        approval = await self._gate.approvals.find(approval_id)
        if not (approval and approval.can_be_withdrawn):
            return False
        async with self._acting(by, "withdraw", approval.about, approval.id) as result:
            if withdrawn := await self._gate.approvals.withdraw(approval, by):
                await self.move_on(withdrawn)
            else:
                result.refuse("The request had just been settled.")
        return withdrawn is not None

    async def move_on(self, approval: Approval) -> None:
        """Start or end the task of a request that has just been settled, if it has one."""
        with contextlib.suppress(BrokerError):  # The next poll or sweep does the same.
            await self.find(approval.id, approval.caller)

    async def sweep(self) -> None:
        """Move on the tasks that nobody polls, and forget who waited for a request that is over."""
        waits = self._gate.waits
        for approval_id in await waits.ids():
            if approval_id in self._over:
                continue
            with contextlib.suppress(FormatError):
                wait = await waits.read(approval_id)
                if wait.is_over:
                    self._over.put(approval_id, None)
                elif not (first := wait.task):
                    if wait.revision and not await self._gate.approvals.find(approval_id):
                        await waits.delete(wait)
                # A bridge with another file, such as one on stdio, would only refuse the call.
                elif self._gate.rules.again(first.caller, first.roles).roles:
                    await self._advance(wait, first)

    async def _advance(self, wait: Wait, first: Call) -> HeldTask:
        task = HeldTask(first, wait.id, _STARTING, self._keys.kept_until(first))
        if wait.state is WaitState.ENDED:
            return replace(task, outcome=wait.outcome)
        if wait.state is WaitState.STARTED:
            return replace(task, call_id=wait.call_id)
        if wait.state is WaitState.STARTING and await self._keys.find_task(wait.call_id):
            await self._finish(wait)
            return replace(task, call_id=wait.call_id)
        if time.time() < wait.until:
            return task
        approval = await self._gate.approvals.recall(wait.id)
        if approval and approval.status is Status.PENDING:
            return replace(task, message=waits_for(approval), expires=approval.expires)
        # If another call has spent the approval, the path lets this one join it, or refuses it.
        if approval and approval.status in (Status.APPROVED, Status.SPENT):
            taken = replace(wait, state=WaitState.STARTING, until=time.time() + LEASE)
            taken.call_id = wait.call_id or new_call_id()
            if await self._gate.waits.write(taken):
                # It must not share the log fields or the memory of the request that noticed it.
                contextvars.Context().run(self._background.spawn, self._start(taken))
            return task
        return replace(task, outcome=await self._refuse(wait, refusal_for(approval)))

    async def _start(self, wait: Wait) -> None:
        waits = self._gate.waits

        async def renew() -> None:
            await waits.write(replace(await waits.read(wait.id), until=time.time() + LEASE))

        renewing = self._background.spawn(every(RENEW_EVERY, renew, BrokerError))
        try:
            with contextlib.suppress(BrokerError):  # Any bridge tries again after the lease.
                await self._send(wait)
        finally:
            renewing.cancel()

    async def _send(self, wait: Wait) -> None:
        try:
            reply = await self._call_tool(await self._request(wait))
        except MCPError:
            await self._refuse(wait, RefusedError(Kind.UNAVAILABLE, NO_WORKER))
            return
        if isinstance(reply, Task):
            if reply.call.id != wait.call_id:  # It has joined an earlier call.
                await self._gate.approvals.forfeit(wait.id, reply.call.id)
            await self._finish(replace(await self._gate.waits.read(wait.id), call_id=reply.call.id))
        elif isinstance(reply, Answer):
            await self._end(wait, reply.outcome)

    async def _request(self, wait: Wait) -> Request:
        """The first request, under today's rules. Without its params it names no tool."""
        first = wait.task
        assert first
        given = {"name": ""}
        with contextlib.suppress(PayloadGoneError):
            given = msgspec.json.decode(await self._payloads.unpack(first.params, by=0)) or given
        who = self._gate.rules.again(first.caller, first.roles, claims=first.claims)
        request = Request(wait.id, TOOLS_CALL, given, Client(who), channel=_TaskChannel(first))
        request.approval, request.call_id = wait.id, wait.call_id
        request.has_had_turn, request.is_stranger = wait.has_had_turn, first.is_stranger
        return request

    async def _refuse(self, wait: Wait, refusal: RefusedError) -> Outcome | None:
        """End the task, unless somebody else has moved it on."""
        assert wait.task
        call = replace(wait.task, id=wait.call_id or wait.task.id)
        request = await self._request(wait)
        if outcome := await self._end(wait, refusal.outcome(call)):
            self._events.tell(Refused(request, call, outcome, was_sent=False))
        return outcome

    async def _end(self, wait: Wait, refused: Outcome) -> Outcome | None:
        """Store the task's outcome. None if somebody else has moved it on."""
        assert wait.task
        if wait.state is WaitState.STARTING:
            if not await self._bar(wait, refused):
                if await self._keys.find_task(wait.call_id):
                    return None  # It has started after all, and the next look follows it.
                unknown = RefusedError(Kind.OUTCOME_UNKNOWN, _IN_DOUBT, never_ran=False)
                refused = unknown.outcome(wait.task)
            wait = await self._gate.waits.read(wait.id)  # Its lease may have been renewed.
        return refused if await self._finish(wait, refused) else None

    async def _bar(self, wait: Wait, refused: Outcome) -> bool:
        """Make sure that no bridge can still run the task's call. False if one may have."""
        assert wait.task
        approval = await self._gate.approvals.forfeit(wait.id, wait.call_id)
        if not approval:
            return False
        if approval.is_forfeit or approval.status is not Status.SPENT:
            return True
        # A bridge may be past the approval, so the ending is written before a worker can claim it.
        # Without a key the ledger would forget that soon after the first request's deadline.
        call = replace(wait.task, id=wait.call_id, kept=True, keyless=False)
        await self._ledger.write(call, refused, 0)
        record = (await self._ledger.read_latest(call)).record
        return record == refused or (isinstance(record, Outcome) and record.never_ran)

    async def _finish(self, wait: Wait, outcome: Outcome | None = None) -> bool:
        """Keep what later polls need, which is not the arguments."""
        first = wait.task
        assert first
        state = WaitState.ENDED if outcome else WaitState.STARTED
        over = replace(wait, state=state, task=replace(first, params=Payload()), outcome=outcome)
        if wait.is_over or not await self._gate.waits.write(over):
            return False
        with contextlib.suppress(BrokerError):  # The sweep finds what this leaves.
            await self._payloads.remove(first.params)
        return True
