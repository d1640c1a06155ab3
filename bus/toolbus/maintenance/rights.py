"""The subjects that bridges, and each group of workers, need. Everything else is denied."""

from typing import NamedTuple

from toolbus.broker.connection import api_prefix
from toolbus.broker.domains import SERVER_STATUS
from toolbus.broker.signals import UPDATES
from toolbus.broker.subjects import Subjects
from toolbus.config.groups import Group
from toolbus.model.catalog import LINE_PREFIX
from toolbus.model.names import (
    credential_scope,
    group_token,
    inbox_prefix,
    limit_scope,
    registration_scope,
    tool_path,
    worker_scope,
)
from toolbus.stores import controls
from toolbus.stores.credentials.store import Shelf
from toolbus.stores.ledger import GENERATION

PULL = "$JS.API.CONSUMER.MSG.NEXT"
_WORKERS_SHELVES = (Shelf.TOKENS, Shelf.LOGIN, Shelf.LIST)


class Rights(NamedTuple):
    publish: list[str]
    subscribe: list[str]
    never_publish: tuple[str, ...] = ()


def of_bridges(subjects: Subjects, may_restore: bool = False) -> Rights:
    """All that is on the bus, short of deleting a stream or picking out audit records."""
    api = (
        *("STREAM.NAMES", "STREAM.INFO.*", "STREAM.CREATE.*", "STREAM.UPDATE.*", "STREAM.PURGE.*"),
        *("STREAM.MSG.GET.*", "STREAM.MSG.DELETE.*", "DIRECT.GET.>"),
        *("CONSUMER.INFO.>", "CONSUMER.CREATE.>", "CONSUMER.DURABLE.CREATE.>", "CONSUMER.DELETE.>"),
    )
    # For `toolbus backup` and `toolbus doctor`, which log in as a bridge.
    upkeep = ["$JS.API.STREAM.SNAPSHOT.*", "$JS.SNAPSHOT.ACK.>", "$JS.API.INFO", SERVER_STATUS]
    if may_restore:
        upkeep += ["$JS.API.STREAM.RESTORE.*", "$JS.SNAPSHOT.RESTORE.>"]
        upkeep += [f"$JS.API.STREAM.DELETE.{subjects.restore_mark()}"]
    own, audit = f"{subjects.namespace}.>", subjects.store("audit")
    # A request from another account is answered on a subject that starts with _R_.
    return Rights(
        [own, "$KV.>", *(f"$JS.API.{each}" for each in api), "$JS.FC.>", "_R_.>", *upkeep],
        [own, "_INBOX.>"],
        (f"$JS.API.STREAM.PURGE.{audit}", f"$JS.API.STREAM.MSG.DELETE.{audit}"),
    )


def of_group(subjects: Subjects, group: Group) -> Rights:
    def key(bucket: str, pattern: str) -> str:
        return f"$KV.{subjects.store(bucket)}.{pattern}"

    def read(bucket: str, pattern: str) -> str:
        return f"$JS.API.DIRECT.GET.KV_{subjects.store(bucket)}.{key(bucket, pattern)}"

    own, queue = group_token(group.name), subjects.queue_store(group.name)
    tools = [_selector(pattern) for pattern in group.tools]
    below = [each if each.endswith(">") else f"{each}.>" for each in tools]
    limits = [limit_scope(limit) for limit in group.limits]
    names = group.credentials
    keys = [
        *(("catalog", f"tool.{each}") for each in below),
        *(("catalog", f"{LINE_PREFIX}tool.{each}") for each in below),
        ("limits", f"{registration_scope(group.name)}.turns"),
        *(("limits", f"tool.{each}") for each in below),
        *(("limits", f"{each}.turns") for each in limits),
        *(("payloads", f"tool.{each}") for each in below),
        *((bucket, f"{own}.>") for bucket in ("ledger", "dead", "unknown")),
        *(("credentials", f"{shelf}.{name}.>") for shelf in _WORKERS_SHELVES for name in names),
    ]
    scopes = [*(f"tool.{each}" for each in tools), *limits]
    signals = [subjects.signals(scope) for scope in (*scopes, *map(credential_scope, names))]
    orders = subjects.signals(worker_scope("*", group.name))
    publish = [
        subjects.openings(group.name),
        f"{PULL}.{queue}.*",
        # The two forms of an ack. With a looser length, each would match others' of the other form.
        f"$JS.ACK.{queue}.*.*.*.*.*.*",
        f"$JS.ACK.*.*.{queue}.*.*.*.*.*.>",
        # Notices, and inner calls. A bridge decides which tools the group may call.
        *(subjects.replies("*", each) for each in tools),
        *signals,
        subjects.signals(UPDATES),
        key("catalog", f"beat.{own}.*"),
        key("catalog", f"roster.{own}.*"),
        read("catalog", GENERATION),
        *(read("catalog", controls.PREFIX + scope) for scope in scopes),
        *(read("credentials", f"{Shelf.SECRET}.{name}.>") for name in names),
        *(access(*each) for each in keys for access in (key, read)),
    ]
    return Rights(publish, [f"{inbox_prefix(group.name)}.>", *signals, orders])


def in_domain(subject: str, domain: str) -> str:
    """The subject as a process with `domain` in `[nats]` uses it."""
    if domain and subject.startswith(("$JS.API.", "$KV.")):
        return f"{api_prefix(domain)}.{subject.removeprefix('$JS.API.')}"
    return subject


def _selector(pattern: str) -> str:
    """The subject tokens that select a name, or the names with a prefix."""
    return tool_path(pattern).replace("*", ">")
