"""Requests for a person's approval, kept in the broker so that any bridge can settle them.

A request is stored under its caller and a digest of the call, so it fits no other call. It goes
from pending to approved or denied to spent, only by compare-and-swap. One that is over moves to the
history, without its arguments. A denial drops them at once, but stays until it expires.
"""

import contextlib
import re
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator
from enum import StrEnum

from msgspec.structs import replace

from toolbus.broker.bucket import Bucket
from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.envelopes import Call, Link
from toolbus.model.errors import BrokerError, Cause, FullError, Kind
from toolbus.model.fingerprints import fingerprint
from toolbus.model.names import caller_token, token
from toolbus.model.payload import Payload, sealed
from toolbus.model.recent import Recent
from toolbus.stores.disk import Disk
from toolbus.stores.payloads import Payloads
from toolbus.telemetry.masking import masked
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.refusal import RefusedError

MAX_PENDING = 100
"""For each caller."""
APPROVAL_ID = re.compile(r"[0-9a-f]{20}")
MAX_PAST, KEEP_PAST = 100, 24 * 3600.0
"""How many requests that are over are remembered for each caller, and for how long."""
_PAST = "past"
_PREFIX = 12


class State(StrEnum):
    """As it is stored. The last release knows only these, so whatever is over counts as spent."""

    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    SPENT = "spent"


class Status(StrEnum):
    """As people see it."""

    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    SPENT = "spent"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"


class Approval(Record):
    id: str
    """A digest of the masked call, then a random part, so the next request has another id."""
    key: str
    caller: str
    tool: str
    version: str
    risk: int
    arguments: Payload
    asked: float
    expires: float
    state: State = State.PENDING
    by: str = ""
    """Who decided."""
    by_user: bool = False
    spent_on: str = ""
    revision: int = 0
    ending: Status = Status.SPENT
    """How a request that is stored as spent has ended."""
    changed: float = 0.0
    """When it was last decided or ended."""
    withdrawn_by: str = ""
    spent_under: str = ""
    """A digest of the idempotency key of the call that has spent it."""
    is_forfeit: bool = False
    """It went with a task that ended before its call `spent_on` could use it."""
    is_sensitive: bool = False
    """Its tool has sensitive fields, so its arguments are sealed in a bridge's memory."""
    reason: str = ""
    """Set if a hook has asked for it. It then allows one call, whatever the risk."""

    def __post_init__(self) -> None:
        if self.is_sensitive:
            self.arguments = sealed(self.arguments)

    @property
    def is_open(self) -> bool:
        return self.state is not State.SPENT and time.time() < self.expires

    @property
    def status(self) -> Status:
        if self.state is State.SPENT:
            return self.ending
        stands = self.is_open or self.state is State.DENIED
        return Status(self.state) if stands else Status.EXPIRED

    @property
    def changed_at(self) -> float:
        has_lapsed = self.state is not State.SPENT and self.status is Status.EXPIRED
        return self.expires if has_lapsed else self.changed or self.asked

    def fits(self, key: str) -> bool:
        """Whether it is for the call with this key. The history keeps only the part in the id."""
        return self.key == key if self.is_open else self.id.startswith(key.split(".")[1])

    @property
    def can_be_withdrawn(self) -> bool:
        """A denial cannot, or its caller could ask again at once."""
        return self.status in (Status.PENDING, Status.APPROVED)

    @property
    def about(self) -> dict[str, object]:
        """What the audit log says was acted on."""
        return {"id": self.id, "tool": self.tool, "caller": self.caller}


_approvals: Codec[Approval] = Codec(Approval)


def cause_of(reason: str) -> Cause:
    """Only a hook gives a reason for an approval."""
    return Cause.HOOK_APPROVAL if reason else Cause.APPROVAL


class Approvals:
    def __init__(self, bucket: Bucket, payloads: Payloads, disk: Disk) -> None:
        self._disk = disk
        self._bucket = bucket
        self._payloads = payloads
        self._past: Recent[str, Approval] = Recent(10_000)
        """What has been read of the history, whose records never change."""

    def key_of(self, call: Call, link: Link, arguments: object) -> str:
        """Ids reach the audit log, and keys the broker's disk. Neither may confirm a guess."""
        what = [call.caller, call.method, link.queue, link.checksum, link.policy.risk]
        blind = self._bucket.stream.cipher.blind
        shown = blind(fingerprint([*what, masked(arguments, link.policy.sensitive)]))[:_PREFIX]
        exact = blind(fingerprint([*what, arguments]))
        return f"{caller_token(call.caller)}.{shown}.{exact}"

    async def read(self, key: str) -> Approval | None:
        if not (stored := await self._bucket.get_latest(key)):
            return None
        found = replace(_approvals.decode(stored.data), revision=stored.sequence)
        if found.is_sensitive and found.status is Status.PENDING:
            # nats-py keeps the last answer that it has read, and a waiting call reads this often.
            with contextlib.suppress(BrokerError):
                await self._bucket.get(_PAST)
        return found

    async def find(self, approval_id: str) -> Approval | None:
        """The open request with this id."""
        found = await self._find_current(approval_id)
        return found if found and found.is_open else None

    async def recall(self, approval_id: str, key: str = "") -> Approval | None:
        """The request with this id, also if it is over. Its `key` spares a search."""
        found = await (self.read(key) if key else self._find_current(approval_id))
        if found and found.id == approval_id:
            return found
        if not APPROVAL_ID.fullmatch(approval_id):
            return None
        keys = await self._bucket.keys(f"{_PAST}.*.*.{approval_id}")
        return await self.read(max(keys)) if keys else None

    async def _find_current(self, approval_id: str) -> Approval | None:
        if not APPROVAL_ID.fullmatch(approval_id):
            return None
        # Requests that differ only in a secret share the start of their ids.
        for key in await self._bucket.keys(f"*.{approval_id[:_PREFIX]}.*"):
            if (found := await self.read(key)) and found.id == approval_id:
                return found
        return None

    async def each(self, caller: str = "") -> AsyncIterator[Approval | FormatError]:
        """Every request but those of the history, or why it cannot be read.

        One at a time, since they can be large.
        """
        for key in await self._bucket.keys(f"{caller_token(caller) if caller else '*'}.*.*"):
            try:
                if found := await self.read(key):
                    yield found
            except FormatError as error:
                yield error

    async def past(self) -> AsyncIterator[Approval | FormatError]:
        """The history, newest first."""
        for key in await self._past_keys():
            try:
                if found := self._past.get(key) or await self.read(key):
                    self._past.put(key, found)
                    yield found
            except FormatError as error:
                yield error

    async def _past_keys(self) -> list[str]:
        return sorted(await self._bucket.keys(f"{_PAST}.>"), reverse=True)

    async def open(
        self, key: str, call: Call, link: Link, json: bytes, seconds: float, reason: str = ""
    ) -> Approval:
        """The request under `key`, made now unless one is open or this call has spent it."""
        while True:
            found = await self.read(key)
            if found and (found.is_open or found.spent_on == call.id):
                return found
            if found:
                await self._remember(found)
            if len(await self._bucket.keys(f"{caller_token(call.caller)}.>")) >= MAX_PENDING:
                too_many = f"needs approval, and {MAX_PENDING} of your calls already wait for one"
                raise RefusedError(Kind.PERMISSION, too_many, cause=cause_of(reason))
            store = "payloads" if len(json) > self._payloads.inline_limit else "approvals"
            await self.take_space(store, call, len(json))
            now = time.time()
            new = Approval(
                id=key.split(".")[1] + secrets.token_hex(4),
                key=key,
                caller=call.caller,
                tool=link.tool,
                version=link.version,
                risk=link.policy.risk,
                arguments=await self._payloads.pack(json, None, now + 2 * seconds, by=0),
                asked=now,
                expires=now + seconds,
                revision=found.revision if found else 0,
                is_sensitive=bool(link.policy.sensitive),
                reason=reason,
            )
            if stored := await self._write(new):
                return stored

    async def take_space(self, store: str, call: Call, size: int) -> None:
        party = call.tool, call.caller
        if not self._disk.usage[store].takes(party, size):
            await self._disk.read()
        if not self._disk.usage[store].takes(party, size):
            raise RefusedError.over_budget(self._disk, store, size)
        self._disk.add(store, size, party)

    async def arguments(self, approval: Approval) -> bytes:
        return await self._payloads.unpack(approval.arguments, by=0)

    async def decide(
        self, approval: Approval, who: Caller, yes: bool, as_user: bool
    ) -> Approval | None:
        """None if it is no longer pending. A decision gives the caller as long again."""
        state = State.APPROVED if yes else State.DENIED
        by = f"the user of {who.name}" if as_user else who.name
        now = time.time()
        decided = replace(approval, state=state, by=by, by_user=as_user, changed=now)
        decided.expires = now + approval.expires - approval.asked
        decided.arguments = approval.arguments if yes else Payload()
        stored = await self._write(decided) if approval.status is Status.PENDING else None
        if stored and not yes:
            with contextlib.suppress(BrokerError):  # The sweep finds what this leaves.
                await self._payloads.remove(approval.arguments)
        return stored

    async def spend(self, approval: Approval, call: Call, key: str | None) -> bool:
        """True for one call only. `key` is its idempotency key."""
        spent = replace(approval, spent_on=call.id, spent_under=self._digest(key))
        return await self._end(spent, Status.SPENT) is not None

    def is_spent_for(self, approval: Approval, call: Call, key: str | None) -> bool:
        """Requests with one idempotency key are one call, whichever of them has spent it."""
        shares_key = key is not None and approval.spent_under == self._digest(key)
        return shares_key or (approval.spent_on == call.id and not approval.is_forfeit)

    def _digest(self, key: str | None) -> str:
        return self._bucket.stream.cipher.blind(fingerprint(key)) if key else ""

    async def forfeit(self, approval_id: str, call_id: str) -> Approval | None:
        """End an approval unless it is spent, and give the request as it has ended."""
        # A bridge that read it before it expired could still spend it, so that is ended too.
        while (found := await self.recall(approval_id)) and found.state is State.APPROVED:
            if found.is_open:
                ending = self._end(replace(found, spent_on=call_id, is_forfeit=True), Status.SPENT)
            else:
                ending = self._end(found, Status.EXPIRED)
            if ended := await ending:
                return ended
        return found

    async def withdraw(self, approval: Approval, by: str) -> Approval | None:
        """Take back a request, or an approval that is not spent. None if it is too late."""
        found: Approval | None = approval
        while found and found.id == approval.id and found.can_be_withdrawn:
            if ended := await self._end(replace(found, withdrawn_by=by), Status.WITHDRAWN):
                return ended
            found = await self.read(approval.key)
        return None

    async def sweep(self) -> None:
        async for found in self.each():
            if isinstance(found, Approval) and not found.is_open:
                await self.retire(found)
        counts, oldest = Counter[str](), (time.time() - KEEP_PAST) * 1000
        stream, subject = self._bucket.stream, self._bucket.subject
        for key in await self._past_keys():
            _, milliseconds, caller, _ = key.split(".")
            counts[caller] += 1
            is_due = counts[caller] > MAX_PAST or int(milliseconds) < oldest
            if is_due and (stored := await stream.get_sealed(last_by_subj=subject(key))):
                await stream.discard(stored.sequence)

    async def _end(self, approval: Approval, ending: Status) -> Approval | None:
        ended = replace(approval, state=State.SPENT, ending=ending, changed=time.time())
        if stored := await self._write(replace(ended, arguments=Payload())):
            await self.retire(replace(stored, arguments=approval.arguments))
        return stored

    async def _write(self, approval: Approval) -> Approval | None:
        data = codec.encode(replace(approval, revision=0))
        revision = await self._bucket.swap(approval.key, data, approval.revision)
        return replace(approval, revision=revision) if revision else None

    async def retire(self, approval: Approval) -> None:
        """Move a request to the history. The sweep finds what this leaves."""
        with contextlib.suppress(BrokerError):
            await self._remember(approval)
            # By its number, since the key may already hold the next request.
            await self._bucket.stream.delete_message(approval.revision)
            await self._payloads.remove(approval.arguments)

    async def _remember(self, approval: Approval) -> None:
        """To the last release this is a spent request, which it deletes when it `expires`."""
        at = approval.changed_at
        key = f"{_PAST}.{round(at * 1000):014}.{caller_token(approval.caller)}.{approval.id}"
        past = replace(approval, key=key, arguments=Payload(), expires=at + KEEP_PAST, revision=0)
        past.state, past.ending, past.changed = State.SPENT, approval.status, at
        with contextlib.suppress(FullError):  # Only deleting frees a full disk.
            await self._bucket.put(key, codec.encode(past))


class Consent(Record):
    caller: str
    tool: str
    by: str
    at: float


_consents: Codec[Consent] = Codec(Consent)


class Consents:
    """Whose first use of which tool has been confirmed. Each use asks, so revoking is prompt."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    async def find(self, caller: str, tool: str) -> Consent | None:
        return await self._read(_consent_key(caller, tool))

    async def all(self) -> list[Consent]:
        return [each for key in await self._bucket.keys() if (each := await self._read(key))]

    async def give(self, caller: str, tool: str, by: str) -> None:
        consent = Consent(caller, tool, by, time.time())
        await self._bucket.put(_consent_key(caller, tool), codec.encode(consent))

    async def revoke(self, consent: Consent) -> None:
        await self._bucket.remove(_consent_key(consent.caller, consent.tool))

    async def _read(self, key: str) -> Consent | None:
        stored = await self._bucket.get_latest(key)
        return _consents.decode(stored.data) if stored else None


def _consent_key(caller: str, tool: str) -> str:
    return f"{token(tool)}.{caller_token(caller)}"
