"""Tells any bridge that asks which calls this one has under way, and cancels one if told to."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from toolbus.broker.inquiries import Live, Statement
from toolbus.broker.signals import AskBridges
from toolbus.bus import Bus
from toolbus.model.envelopes import NO_JSON, READ_BY_CALLER, Call
from toolbus_bridge.access.gate import Gate
from toolbus_bridge.calls.tracking.followers import Following
from toolbus_bridge.observers.audit import entries
from toolbus_bridge.observers.audit.auditor import Auditor


def live_of(call: Call, sequence: int, params: bytes | None, in_full: bool) -> Live:
    link, caller = call.link, call.caller[: entries.MAX_NAME]
    live = Live(
        call.id, call.tool, caller, link.tool, link.version, link.provider, link.worker, sequence
    )
    if in_full:
        given = msgspec.json.decode(params or call.params.json)
        live.entry, live.deadline = entries.so_far(call, given), call.deadline
    return live


class InquiryResponder:
    def __init__(self, bus: Bus, following: Following, gate: Gate, auditor: Auditor) -> None:
        self._bus = bus
        self._following = following
        self._gate = gate
        self._auditor = auditor
        bus.signals.on(AskBridges, self._answer)

    def _answer(self, question: AskBridges) -> None:
        statement = Statement(question.inquiry, self._bus.process)
        statement.live = [*self._followed(question), *self._paced(question)]
        statement.failed = [
            each if question.call_id else replace(each, arguments=NO_JSON, attempts=())
            for each in self._auditor.unaudited
            if each.time > question.since and question.call_id in ("", each.call_id)
        ]
        self._bus.background.spawn(self._bus.inquiries.answer(question.asker, statement))
        if question.cancel:
            for follower in self._following.of(question.call_id):
                follower.cancel()
            if pacing := self._gate.pacing.get(question.call_id):
                pacing.cancel()

    def _followed(self, question: AskBridges) -> Iterator[Live]:
        one = question.call_id
        for follower in self._following.of(one) if one else self._following.all():
            if (call := follower.call).method in READ_BY_CALLER:
                live = live_of(call, follower.sequence, follower.params, in_full=bool(one))
                live.held_at = follower.held_at
                yield live

    def _paced(self, question: AskBridges) -> Iterator[Live]:
        for pacing in self._gate.pacing.values():
            if question.call_id in ("", pacing.call.id):
                live = live_of(pacing.call, 0, pacing.params, bool(question.call_id))
                turn = self._bus.limiter.prospect(pacing.call.hop.entered)
                live.paced_until = turn.at if turn else 0.0
                yield live
