"""The limits that a NATS account or server can have, and what to say when one is met."""

from typing import Any

import msgspec

from toolbus.model.errors import FullError

_MAX_STREAMS = 10027
_MAX_CONSUMERS = 10026
_ACCOUNT_FULL = 10002
_SERVER_FULL = 10023
CANNOT_RESERVE = 10047
_STORE_FAILED = 10077
_NO_TIER = 10120
STREAM_TOO_LARGE = 10122
_KEEP_LESS = "or keep less: keep in [audit], or keep_keys in [bus] down to 13 hours"
OF_STORAGE = ("max_file", "max_file_store", "max_bytes", "disk_max_stream_bytes")


class LimitError(FullError):
    """The broker refuses until an operator raises `limit`, which is a setting of nats-server."""

    def __init__(self, limit: str, message: str) -> None:
        super().__init__(message)
        self.limit = limit


class Limits(msgspec.Struct, frozen=True):
    """An account's, as JetStream names them. Zero or less is no limit, or one that is not told."""

    max_streams: int = -1
    max_consumers: int = -1
    """On each stream."""
    max_ack_pending: int = -1
    max_storage: int = -1
    storage_max_stream_bytes: int = -1
    max_bytes_required: bool = False


class Account(msgspec.Struct, frozen=True):
    """What an account may use and does use, for streams with our number of replicas."""

    limits: Limits = Limits()
    streams: int = 0
    storage: int = 0
    tier: str = ""
    """Set if the account has separate limits for each number of replicas."""

    @classmethod
    def of(cls, info: dict[str, Any], replicas: int) -> "Account":
        if tiers := info.get("tiers"):
            name = f"R{replicas}"
            tier = tiers.get(name, {"limits": {"max_storage": 0}})
            # A tier's limit is for one replica, but its use is told for all of them.
            info = tier | {"tier": name, "storage": tier.get("storage", 0) // replicas}
        return msgspec.convert(info, cls)

    @property
    def lacks_tier(self) -> bool:
        return bool(self.tier) and self.limits.max_storage == 0

    def has_room_for(self, streams: int) -> bool:
        return not 0 < self.limits.max_streams < self.streams + streams

    def out_of_streams(self, needed: int = 1) -> LimitError:
        advice = f"raise it to {self.streams + needed} or more"
        said = f"{self._has('max_streams', self.limits.max_streams)}, and {self.streams} streams"
        return LimitError("max_streams", f"{said}; {advice}")

    def without_tier(self) -> LimitError:
        said = f"the NATS account has tiered limits, and no storage in tier {self.tier}"
        return LimitError("tiered_limits", f"{said}; give it some, or change replicas in [bus]")

    def explain(self, code: int, description: str, stream: str = "") -> LimitError | None:
        """The limit behind one of JetStream's errors, if there is one."""
        limits = self.limits
        max_file = self._has("max_file", size(limits.max_storage) if limits.max_storage > 0 else 0)
        if code == _MAX_STREAMS:
            return self.out_of_streams()
        if code == _MAX_CONSUMERS and limits.max_consumers > 0:
            said = self._has("max_consumers", limits.max_consumers)
            advice = "raise it, since each tool version and each bridge needs one"
            return LimitError("max_consumers", f"{said} for each stream; {advice}")
        if code == _MAX_CONSUMERS:
            said = "a stream has as many consumers as the NATS server's default_max_consumers"
            return LimitError("default_max_consumers", f"{said}; raise it")
        if code == _ACCOUNT_FULL:
            return LimitError("max_file", f"{max_file}, which is used up; raise it, {_KEEP_LESS}")
        if code == CANNOT_RESERVE and limits.max_storage > 0:
            said = f"{max_file}, and it or the server's max_file_store has no room for a stream"
            return LimitError("max_file", f"{said}; raise it")
        if code in (_SERVER_FULL, CANNOT_RESERVE):
            said = "the NATS server has no room under its max_file_store"
            return LimitError("max_file_store", f"{said}; raise it, {_KEEP_LESS}")
        # The same code stands for a queue that has reached max_queued.
        if code == _STORE_FAILED and "maximum bytes" in description:
            said = f"the stream {stream} has filled its max_bytes, which is a share of max_file"
            return LimitError("max_bytes", f"{said}, and {max_file}; raise that, {_KEEP_LESS}")
        if code == STREAM_TOO_LARGE:
            said = self._has("disk_max_stream_bytes", size(limits.storage_max_stream_bytes))
            return LimitError("disk_max_stream_bytes", f"{said}; raise it, {_KEEP_LESS}")
        if code == _NO_TIER:
            return self.without_tier()
        return None

    def _has(self, limit: str, value: int | str) -> str:
        """A confined worker may not ask for the values."""
        account = f"tier {self.tier} of the NATS account" if self.tier else "the NATS account"
        if isinstance(value, int) and value <= 0:
            return f"{account} has its {limit}"
        return f"{account} has {limit} = {value}"


def too_large(length: int, max_payload: int) -> LimitError:
    said = f"{length} bytes are too many for the broker's max_payload = {max_payload}"
    return LimitError("max_payload", f"{said}; raise it")


def out_of_subscriptions(most: int) -> LimitError:
    said = f"NATS allows a connection {most} subscriptions (max_subscriptions), and a tool takes 2"
    return LimitError("max_subscriptions", f"{said}; raise it, or give each worker fewer tools")


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"
