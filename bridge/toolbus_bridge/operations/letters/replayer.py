"""Replays and drops dead letters, so that a replay never starts unseen once its letter is dropped.

A replay leaves its mark and then looks for its letter. A drop deletes the letter and then looks
for marks. Whichever bridges they go through, at least one of them finds the other.
"""

import time
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbus.model import sent_arguments
from toolbus.model.envelopes import TOOLS_CALL, Call
from toolbus.model.errors import Kind
from toolbus.stores.dead_letters import DeadLetter, place_of
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.path import CallPath
from toolbus_bridge.model import results
from toolbus_bridge.model.client import Client
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Answer, InputNeeded, Task
from toolbus_bridge.model.request import KEY, Request
from toolbus_bridge.operations.diagnosis.finished import FinishedCalls
from toolbus_bridge.operations.letters.replays import (
    DROPPED_ADVICE,
    LETTER_DROPPED,
    Replay,
    Replays,
    ReplayState,
)


class ConflictError(Exception):
    """The letter cannot be replayed or dropped as things stand. The message says why."""


_CANNOT_STOP = {
    ReplayState.RUNNING: "Its replay has started",
    ReplayState.WAITING: "Its replay follows a call that the caller has sent again itself",
}


def _has_answer(reply: Answer | InputNeeded) -> bool:
    return isinstance(reply, Answer) and reply.json is not None


def _as_result(reply: Answer | InputNeeded) -> Answer | InputNeeded:
    """A server's JSON-RPC error would look like our own refusal, although the call has run."""
    if not (isinstance(reply, Answer) and reply.outcome.is_rpc_error):
        return reply
    if not (error := results.rpc_error(reply)):
        return reply
    said = f"{reply.outcome.tool} answered with error {error.error.code}: {error.error.message}"
    json = msgspec.json.encode({"content": [{"type": "text", "text": said}], "isError": True})
    return replace(reply, json=json, outcome=replace(reply.outcome, is_rpc_error=False))


@dataclass
class Replayer:
    _finished: FinishedCalls
    _replays: Replays
    _gate: Gate
    _path: CallPath

    async def replay(self, letter: DeadLetter, operator: str, force: bool) -> Answer | InputNeeded:
        """Send the call again. The letter goes once the tool has answered, or left a new one."""
        letters, call, marks = self._finished.letters, letter.call, list[int]()
        if (doubt := await self._finished.doubt(letter)) and not force:
            command = f"`toolbus dead replay {call.id} --force`"
            raise ConflictError(
                f"{doubt} If you have checked that it did not, replay it: {command}."
            )

        async def announce(new: Call) -> None:
            marks.append(await letters.replays.add(call.id, new.replayed_by or operator, new))
            if len(marks) > 1:  # It has joined another call, so the one before is never sent.
                await letters.replays.remove(marks.pop(0))
            if new.replay_of == call.id and not await letters.get(call.id, place_of(letter).key):
                raise RefusedError(Kind.CANCELLED, LETTER_DROPPED, advice=DROPPED_ADVICE)

        params = await self._finished.params_of(letter, time.time() + 5)
        request = self._request(letter, params, operator, bool(doubt))
        request.announce = announce
        request.lineage = await self._finished.lineage_of_replay(letter)
        # Under this key, two operators who replay at once run the tool once.
        ours = f"toolbus/replay/{call.id}"
        # The caller's own key is free again if nothing ran, and the caller may have used it since.
        key = (request.key if letter.outcome.never_ran else None) or ours
        reply = await self._path.call_tool(request, key)
        assert not isinstance(reply, Task)  # Its channel takes none.
        if _has_answer(reply) or await letters.get(reply.call.id):
            await letters.drop(letter)
            if key == ours and isinstance(reply, Answer):
                self._path.delivered.drop(reply)  # Only the letter led to this key.
        # After an error the marks stay, since the call may go on.
        for mark in marks:
            await letters.replays.remove(mark)
        return _as_result(reply)

    async def drop(self, letter: DeadLetter) -> Replay | None:
        """Gives the replay that this has stopped, or came too late for."""
        before = await self._replays.stop(letter.call.id)
        if before and (obstacle := _CANNOT_STOP.get(before.state)):
            raise ConflictError(
                f"{obstacle}, so a drop cannot stop it, and the letter stays. "
                f"To wait for it or cancel it, follow the replay: `toolbus calls {before.call}`."
            )
        await self._finished.letters.drop(letter)
        return await self._replays.stop(letter.call.id) or before

    def _request(
        self, letter: DeadLetter, params: dict[str, Any], operator: str, is_in_doubt: bool
    ) -> Request:
        call = letter.call
        params["_meta"].pop("toolbus/deadline-seconds", None)
        if not letter.outcome.never_ran:
            # `ctx.idempotency_key` stays the same, so a service that was given it knows the repeat.
            params["_meta"].setdefault(KEY, call.id)
        # It is a new call of the first caller's, under today's rules, and needs a new approval.
        who = self._gate.rules.again(call.caller, call.roles, claims=call.claims)
        params["name"] = call.tool
        params["arguments"] = sent_arguments.restored(params)  # Today's hooks change them anew.
        params.pop(sent_arguments.KEY, None)
        request = Request(call.id, TOOLS_CALL, params, Client(who, is_stand_in=True))
        # The doubt travels with the call, so whichever process writes its letter also writes that.
        request.doubted = (call.doubted or call.id) if is_in_doubt else ""
        request.replay_of, request.replayed_by = call.id, operator
        request.is_stranger = call.is_stranger
        return request
