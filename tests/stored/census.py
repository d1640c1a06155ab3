"""Reads every message of a bus with the decoder that toolbus has for it."""

import hashlib
from fnmatch import fnmatchcase

import msgspec
import nats
from nats.js.errors import NotFoundError

from tests.stored.clients import KEYS
from toolbus.broker.cipher import PLAIN, Cipher
from toolbus.config.config_file import Config
from toolbus.model import catalog
from toolbus.model.codec import Codec
from toolbus.model.envelopes import call_codec
from toolbus.stores import audit, cache, controls, dead_letters, disk, keys, ledger, replay_marks
from toolbus.stores.credentials import store
from toolbus.stores.kept_results import kept_codec
from toolbus.stores.limits import accounts, breaker, limiter, running_calls, suspects
from toolbus_bridge.access import approval_waits, approvals
from toolbus_bridge.calls import affinity
from toolbus_bridge.catalog import departures, pin_store, reports
from toolbus_bridge.mcp import sessions
from toolbus_bridge.observers import retiring_callers
from toolbus_bridge.observers.stats import history, periods, uptime
from toolbus_workers.runtime import baselines


def _slot_of(kind):
    def decode(data):
        slot = periods._stamped.decode(data)
        return {"start": slot.start, "content": msgspec.json.decode(slot.content, type=kind)}

    return decode


def _digest(data):
    return hashlib.sha256(data).hexdigest()


DECODERS = {
    "call.*": call_codec.decode,
    "group.*": call_codec.decode,
    "audit": audit._entries.decode,
    "ledger.*": ledger._records.decode,
    "keys.key.*": keys.keyed_codec.decode,
    "keys.round.*": keys.keyed_codec.decode,
    "keys.task.*": call_codec.decode,
    "keys.counted.*": _digest,
    "clients.session.*": sessions._sessions.decode,
    "clients.home.*": affinity._placements.decode,
    "approvals.*": approvals._approvals.decode,
    "consents.*": approvals._consents.decode,
    "catalog.tool.*": catalog.definitions.decode,
    "catalog.line.*": baselines._lines.decode,
    "catalog.pin.*": pin_store.verified,
    "catalog.control.*": controls.records.decode,
    "catalog.beat.*": catalog.heartbeats.decode,
    "catalog.roster.*": catalog.rosters.decode,
    "catalog.generation": ledger._generations.decode,
    "stragglers.*": retiring_callers._callers.decode,
    "reports.*": reports._reports.decode,
    "history.minute.*": _slot_of(history._Period),
    "history.hour.*": _slot_of(history._Period),
    "history.day.*": _slot_of(history._Period),
    "history.attendance.*": _slot_of(uptime.Uptime),
    "limits.*.turns": limiter._schedules.decode,
    "limits.*.breaker": breaker._states.decode,
    "payloads.[bt]*": _digest,  # Those of bridges and of tools.
    "dead.*": dead_letters.letter_codec.decode,
    "unknown.*": dead_letters.letter_codec.decode,
}
"""By a message's subject, after its namespace."""
ADDED = {
    "catalog.departure.*": departures._records.decode,
    "credentials.*": store.held_codec.decode,
    "history.disk": disk._records.decode,
    "keys.cache.*": cache.entry_codec.decode,
    "keys.changed.*": Codec(float).decode,
    "keys.owner.*": Codec(str).decode,
    "keys.wait.*": approval_waits._waits.decode,
    "limits.letters.pushed-out": dead_letters._counts.decode,
    "limits.letters.replay.*": replay_marks.mark_codec.decode,
    "limits.caller.*.account": accounts._accounts.decode,
    "limits.tool.*.running.*": running_calls._counts.decode,
    "limits.tool.*.suspects": suspects._records.decode,
    "payloads.results.*.index": kept_codec.decode,
    "payloads.results.*[0-9]": _digest,
}
"""Kinds that are newer than the last archive. They move to DECODERS when the next is made."""
_NEVER_SEALED = ("catalog.", "limits.", "consents.", "stragglers.", "history.")


def kind_of(place):
    kinds = [pattern for pattern in DECODERS | ADDED if fnmatchcase(place, pattern)]
    assert len(kinds) == 1, f"{place} has {len(kinds)} decoders"
    return kinds[0]


def _spelled_out(value):
    """As JSON with every default filled in, since a changed default changes what is stored."""
    if isinstance(value, msgspec.Struct):
        given = {f.encode_name: getattr(value, f.name) for f in msgspec.structs.fields(value)}
        value = {name: each for name, each in given.items() if each is not msgspec.UNSET}
    if isinstance(value, dict):
        return {str(key): _spelled_out(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled_out(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(value)
    return msgspec.json.decode(msgspec.json.encode(value))


def _read(message):
    name = message.subject.removeprefix("$KV.")
    (namespace,) = filter(name.startswith, KEYS)
    place = name[len(namespace) + 1 :]
    cipher = Cipher.of(Config(sections={"encryption": {"keys": KEYS[namespace]}}))
    data = (PLAIN if place.startswith(_NEVER_SEALED) else cipher).open(
        message.data or b"", message.subject
    )
    is_forgotten = data == catalog.FORGOTTEN and place.startswith(("catalog.tool.", "reports."))
    record = None if is_forgotten else (DECODERS | ADDED)[kind_of(place)](data)
    return {"place": place, "record": _spelled_out(record)}


async def census(url):
    """Every stream on the broker, with what each of its messages says, by sequence number."""
    streams = {}
    async with await nats.connect(url) as client:
        js = client.jetstream()
        for stream in await js.streams_info():
            name, state = stream.config.name, stream.state
            found = streams[name] = {}
            for number in range(max(1, state.first_seq), state.last_seq + 1):
                try:
                    message = await js.get_msg(name, number)
                except NotFoundError:
                    continue
                found[str(number)] = _read(message)
            assert len(found) == state.messages, name
        assert len(streams) == (await js.account_info()).streams
    return streams


def differences(then, now, path=""):
    """What `now` lacks of `then`, or has otherwise. It may have more fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from differences(value, now[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for number, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path}/{number}")
    elif then != now:
        yield f"{path} was {then!r:.200}, and is {now!r:.200}"
