"""Tells any bridge that asks which calls this one has under way, and cancels one if told to."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from toolbus.broker.inquiries import Inquiries, Live, Statement
from toolbus.broker.signals import AskBridges
from toolbus.concurrency.background import Background
from toolbus.model.audit import AuditRecord
from toolbus.model.envelopes import READ_BY_CALLER, Call
from toolbus.model.payload import NO_JSON
from toolbus.model.sealed_json import JsonBytes
from toolbus.stores.limits.limiter import Limiter
from toolbus_bridge.calls.steps.caller_rate import Pacing
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.calls.tracking.state import Interest
from toolbus_bridge.observers.audit import entries


def live_of(
    call: Call, sequence: int, params: JsonBytes | None = None, in_full: bool = False
) -> Live:
    link, caller = call.link, call.caller[: entries.MAX_NAME]
    live = Live(
        call.id, call.tool, caller, link.tool, link.version, link.provider, link.worker, sequence
    )
    live.weight, live.entered, live.parent = call.weight, call.hop.entered, call.parent
    live.start_by = call.start_by(live.entered)
    if in_full:
        given = entries.given(call, params)
        live.entry, live.deadline = entries.so_far(call, given), call.deadline
    return live


@dataclass
class InquiryResponder:
    process: str
    inquiries: Inquiries
    limiter: Limiter
    background: Background
    followers: Followers
    pacing: Mapping[str, Pacing]
    failures: Iterable[AuditRecord]

    def answer(self, question: AskBridges) -> None:
        statement = Statement(question.inquiry, self.process)
        statement.live = [*self._followed(question), *self._paced(question)]
        statement.failed = [
            each if question.call_id else replace(each, arguments=NO_JSON, attempts=())
            for each in self.failures
            if each.time > question.since and question.call_id in ("", each.call_id)
        ]
        self.background.spawn(self.inquiries.answer(question.asker, statement))
        if question.cancel:
            for follower in self.followers.of(question.call_id):
                follower.want(Interest.NONE)
            if pacing := self.pacing.get(question.call_id):
                pacing.cancel()

    def _followed(self, question: AskBridges) -> Iterator[Live]:
        one = question.call_id
        for follower in self.followers.of(one) if one else self.followers.all():
            if (call := follower.call).method in READ_BY_CALLER:
                sequence = follower.state.ticket.sequence if follower.state.ticket else 0
                live = live_of(call, sequence, follower.params, in_full=bool(one))
                live.held_at = follower.state.held_at
                yield live

    def _paced(self, question: AskBridges) -> Iterator[Live]:
        for pacing in self.pacing.values():
            if question.call_id in ("", pacing.call.id):
                live = live_of(pacing.call, 0, pacing.params, bool(question.call_id))
                turn = self.limiter.prospect(pacing.call.hop.entered)
                live.paced_until = turn.at if turn else 0.0
                live.caller_rates = () if turn and turn.is_booked else pacing.rates
                yield live
