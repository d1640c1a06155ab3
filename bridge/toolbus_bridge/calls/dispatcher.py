"""The end of the path: wait for a call's outcome, for as long as its request can."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from toolbus.broker.notices import Log, Progress, Question
from toolbus.model.envelopes import Call
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.outcomes import Outcome
from toolbus.model.policy import STOP
from toolbus.stores.disk import Disk
from toolbus.stores.keys import Keys
from toolbus.stores.ledger import SMALL
from toolbus.stores.payloads import Payloads
from toolbus_bridge.calls.questions import Questions, Round
from toolbus_bridge.calls.submission import StartAfreshError, Submission
from toolbus_bridge.calls.tracking.finisher import Finisher
from toolbus_bridge.calls.tracking.follower import Follower
from toolbus_bridge.calls.tracking.followers import Followers
from toolbus_bridge.calls.tracking.state import Interest
from toolbus_bridge.calls.tracking.timing import answer_margin
from toolbus_bridge.model.events import Events, Repeated, Replied, Started
from toolbus_bridge.model.refusal import RefusedError
from toolbus_bridge.model.replies import Answer, Repeat, Reply, Task


@dataclass
class Dispatcher:
    followers: Followers
    finisher: Finisher
    questions: Questions
    keys: Keys
    events: Events
    task_after: float
    payloads: Payloads
    disk: Disk

    def begin(self, submission: Submission) -> Awaitable[Reply]:
        """Publish the request's own call."""
        follower = self.followers.add(submission.call, submission.params)
        self.events.tell(Started(submission.request, submission.call))
        return self._reply(submission, follower, is_repeat=False)

    async def join(self, submission: Submission, earlier: Call) -> Reply:
        """Follow the call that the request repeats."""
        follower = self.followers.add(earlier, submission.params, adopted=True)
        has_joined = True
        try:
            return await self._reply(submission, follower, is_repeat=True)
        except StartAfreshError:
            has_joined = False
            raise
        finally:
            if has_joined:
                self.events.tell_soon(Repeated(earlier))

    def resume(self, submission: Submission, round_: Round) -> Awaitable[Reply]:
        """Give a call the answers to its question, and follow it on."""
        follower = self.followers.add(round_.call, None, adopted=True)
        return self._reply(submission, follower, round_.is_repeat, round_)

    async def _reply(
        self,
        submission: Submission,
        follower: Follower,
        is_repeat: bool,
        round_: Round | None = None,
    ) -> Reply:
        request, key = submission.request, submission.key
        submission.is_followed = True
        follower.token = request.client.who.token
        follower.listener = partial(self._pass_on, submission, round_)
        try:
            if round_:
                await self.questions.reply_to(round_)
            while isinstance(ended := await self._wait(submission, follower), Question):
                if asking := await self.questions.end_round(
                    request, follower.call, ended, is_repeat
                ):
                    self.followers.let_go(follower)
                    return asking
        except asyncio.CancelledError:
            follower.want(_after_leaving(submission, follower))
            self.followers.continue_alone(follower)
            raise
        if ended is None:
            self.followers.continue_alone(follower)
            return _still_running(submission, follower)
        self.events.tell(Replied(request))
        if isinstance(ended, Task):
            return ended
        if is_repeat and not round_ and ended.caller_left and (key is None or ended.never_ran):
            # It joined a call just as that was given up, having changed nothing.
            raise StartAfreshError
        keep = key is not None or request.waiter is not None
        answer = await self.finisher.answer(follower.call, ended, keep, request.is_for_caller)
        answer.may_be_no_object = submission.tool.wraps_result
        if is_repeat:
            answer.repeat = Repeat.BY_KEY if key else Repeat.BY_ARGUMENTS
        return answer

    def _wait(
        self, submission: Submission, follower: Follower
    ) -> Awaitable[Outcome | Question | Task | None]:
        """None if the request will wait no longer."""
        request = submission.request
        if request.channel.takes_tasks and follower.call.kept:
            wait = self._task if request.channel.has_task else self._outcome_or_task
            return wait(submission, follower)
        return follower.run(pause_at=request.came + min(_limits(submission, follower)))

    async def _task(self, submission: Submission, follower: Follower) -> Task:
        """The task is stored first, so a call whose bridge dies is either unsent or found."""
        try:
            await self._keep_task(submission, follower)
        except BrokerError:
            self.followers.let_go(follower)
            raise
        self.followers.continue_alone(follower)
        return Task(follower.call)

    async def _outcome_or_task(
        self, submission: Submission, follower: Follower
    ) -> Outcome | Question | Task:
        seconds = self.task_after
        while not (ended := await follower.run(pause_at=time.time() + seconds)):
            seconds = 0.25
            if follower.state.was_accepted:
                with contextlib.suppress(BrokerError):
                    call = follower.call
                    await self.keys.note_owner(call.caller, call.id, call.accepted)
                    await self._keep_task(submission, follower)
                    self.followers.continue_alone(follower)
                    return Task(follower.call)
        return ended

    async def _keep_task(self, submission: Submission, follower: Follower) -> None:
        call, request = await follower.packed(), submission.request
        # Hooks read the arguments whenever the result is fetched, and only small ones last so long.
        if submission.hooks and (call.params.key or len(call.params.json) > SMALL):
            json = bytes(request.unparsed or msgspec.json.encode(request.params))
            kept = await self.payloads.pack(json, None, self.keys.kept_until(call), by=0, inline=0)
            call = replace(call, kept_params=kept)
            self.disk.add("payloads", len(json), (call.tool, call.caller))
        await self.keys.keep_task(call)

    async def _pass_on(
        self, submission: Submission, round_: Round | None, notice: Progress | Log | Question
    ) -> bool:
        channel = submission.request.channel
        if not isinstance(notice, Question):
            await channel.tell(notice)
        elif round_ and round_.question == notice.id:
            await self.questions.reply_to(round_)  # It was lost, or has crossed with this notice.
        else:
            submission.has_asked = True
            return not await channel.relay(notice)
        return False


def _limits(submission: Submission, follower: Follower) -> tuple[float, float]:
    """After how many seconds the request would rather come back later, and when it must end."""
    request = submission.request
    can_come_back = submission.key is not None or request.waiter is not None
    # A repeat may be in more of a hurry than the call that it follows.
    seconds = request.seconds if follower.state.adopted else math.inf
    return request.patience if can_come_back else math.inf, seconds - answer_margin(seconds)


def _still_running(submission: Submission, follower: Follower) -> Answer:
    call, (patience, seconds) = follower.call, _limits(submission, follower)
    if submission.request.waiter or patience < seconds:
        reason = f"is still under way after {time.time() - call.accepted:.0f} s"
        return Answer(call, RefusedError(Kind.STILL_RUNNING, reason, never_ran=False).outcome(call))
    kind = Kind.TIMEOUT if call.is_safe_to_repeat else Kind.OUTCOME_UNKNOWN
    reason = "is still under way (the same idempotency key will get its outcome)"
    raise RefusedError(kind, reason, never_ran=False)


def _after_leaving(submission: Submission, follower: Follower) -> Interest:
    """A timeout looks just like a person's Stop, and a caller with a key may come back."""
    if submission.key is None:
        return Interest.ATTEMPT_ONLY
    if submission.request.client.is_disconnected():
        return Interest.WANTED
    if submission.request.parent:  # It will not come back, so its key changes nothing.
        finishes = follower.call.link.policy.finishes_on_cancel
        return Interest.IF_STARTED if finishes else Interest.NONE
    if follower.call.link.policy.on_cancel == STOP:
        return Interest.NONE
    return Interest.WANTED if follower.state.adopted else Interest.IF_STARTED
