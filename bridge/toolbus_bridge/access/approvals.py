"""Requests for a person's approval, kept in the broker so that any bridge can settle them.

A request is stored under its caller and a digest of the call, so it fits no other call. It goes
from pending to approved or denied to spent, only by compare-and-swap.
"""

import contextlib
import re
import secrets
import time
from collections.abc import AsyncIterator
from enum import StrEnum

from msgspec.structs import replace

from toolbus.broker.bucket import Bucket
from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.envelopes import Call, Link, Payload
from toolbus.model.errors import BrokerError, Kind
from toolbus.model.fingerprints import fingerprint
from toolbus.model.names import caller_token, token
from toolbus.stores.disk import Disk
from toolbus.stores.disk_usage import Party
from toolbus.stores.payloads import Payloads
from toolbus.telemetry.masking import masked
from toolbus_bridge.model.caller import Caller
from toolbus_bridge.model.refusal import RefusedError

MAX_PENDING = 100
"""For each caller."""
_ID = re.compile(r"[0-9a-f]{20}")
_PREFIX = 12


class State(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    SPENT = "spent"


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

    @property
    def is_open(self) -> bool:
        return self.state is not State.SPENT and time.time() < self.expires


_approvals: Codec[Approval] = Codec(Approval)


class Approvals:
    def __init__(self, bucket: Bucket, payloads: Payloads, disk: Disk) -> None:
        self._disk = disk
        self._bucket = bucket
        self._payloads = payloads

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
        return replace(_approvals.decode(stored.data), revision=stored.sequence)

    async def find(self, approval_id: str) -> Approval | None:
        """The open request with this id."""
        if not _ID.fullmatch(approval_id):
            return None
        # Requests that differ only in a secret share the start of their ids.
        for key in await self._bucket.keys(f"*.{approval_id[:_PREFIX]}.*"):
            if (found := await self.read(key)) and found.id == approval_id and found.is_open:
                return found
        return None

    async def each(self) -> AsyncIterator[Approval | FormatError]:
        """Every request, or why it cannot be read. One at a time, since they can be large."""
        for key in await self._bucket.keys():
            try:
                if found := await self.read(key):
                    yield found
            except FormatError as error:
                yield error

    async def open(self, key: str, call: Call, link: Link, json: bytes, seconds: float) -> Approval:
        """The request under `key`, made now unless one is open or this call has spent it."""
        while True:
            found = await self.read(key)
            if found and (found.is_open or found.spent_on == call.id):
                return found
            if len(await self._bucket.keys(f"{caller_token(call.caller)}.>")) >= MAX_PENDING:
                reason = f"needs approval, and {MAX_PENDING} of your calls already wait for one"
                raise RefusedError(Kind.PERMISSION, reason)
            await self._take_space((link.tool, call.caller), len(json))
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
            )
            if stored := await self._write(new):
                return stored

    async def _take_space(self, party: Party, size: int) -> None:
        store = "payloads" if size > self._payloads.inline_limit else "approvals"
        if not self._disk.usage[store].takes(party, size):
            await self._disk.read()
        if not self._disk.usage[store].takes(party, size):
            raise RefusedError.over_budget(self._disk, store, size)
        self._disk.add(store, size, party)

    async def arguments(self, approval: Approval) -> bytes:
        return await self._payloads.unpack(approval.arguments, by=0)

    async def decide(self, approval: Approval, who: Caller, yes: bool, as_user: bool) -> bool:
        """False if it has been decided already. A decision gives the caller as long again."""
        state = State.APPROVED if yes else State.DENIED
        by = f"the user of {who.name}" if as_user else who.name
        expires = time.time() + approval.expires - approval.asked
        decided = replace(approval, state=state, by=by, by_user=as_user, expires=expires)
        return approval.state is State.PENDING and await self._write(decided) is not None

    async def spend(self, approval: Approval, call: Call) -> bool:
        """True for one call only."""
        spent = replace(approval, state=State.SPENT, spent_on=call.id, arguments=Payload())
        if not (stored := await self._write(spent)):
            return False
        await self.delete(replace(stored, arguments=approval.arguments))
        return True

    async def sweep(self) -> None:
        async for found in self.each():
            if isinstance(found, Approval) and time.time() >= found.expires:
                await self.delete(found)

    async def _write(self, approval: Approval) -> Approval | None:
        data = codec.encode(replace(approval, revision=0))
        revision = await self._bucket.swap(approval.key, data, approval.revision)
        return replace(approval, revision=revision) if revision else None

    async def delete(self, approval: Approval) -> None:
        # By its number, since the key may already hold the next request.
        with contextlib.suppress(BrokerError):
            await self._bucket.stream.delete_message(approval.revision)
            await self._payloads.remove(approval.arguments)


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
