"""Checks what nats-server tells only on its monitoring port: its disk limit and sync setting."""

from collections.abc import Sequence

import httpx2
import msgspec

from toolbus.broker.limits import size
from toolbus.broker.stream import NANOSECONDS
from toolbus_cli.doctor.report import Area, origin_of

_NEARLY_FULL = 0.8
_FULL = 0.99


class _Limits(msgspec.Struct):
    max_storage: int
    sync_interval: int = 120 * NANOSECONDS
    sync_always: bool = False


class _Use(msgspec.Struct):
    storage: int


class _JetStream(msgspec.Struct):
    config: _Limits
    stats: _Use


class _Varz(msgspec.Struct):
    jetstream: _JetStream


def check(area: Area, monitors: Sequence[str], patience: float) -> None:
    if not monitors:
        said = "The server tells its disk limit and sync setting only on its monitoring port."
        area.add("disk", "unchecked", said, "Give it an http_port, and name that with --monitor.")
    for given in monitors:
        url = (given if "://" in given else f"http://{given}").rstrip("/").removesuffix("/varz")
        where = origin_of(url)
        try:
            answer = httpx2.get(f"{url}/varz", timeout=patience)
            jetstream = msgspec.json.decode(answer.content, type=_Varz).jetstream
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            said = f"Cannot read JetStream's settings at {where} ({type(error).__name__})."
            area.add("disk", "problem", said, "Give --monitor the server's http_port.")
            continue
        limits = jetstream.config
        judge_room(area, where, jetstream.stats.storage, limits.max_storage, "max_file_store")
        if limits.sync_always:
            area.add("sync", "ok", f"{where} syncs each write to its disk.")
        else:
            every = f"{limits.sync_interval / NANOSECONDS:g} s"
            said = f"{where} syncs every {every}, so a power loss can lose or repeat calls."
            fix = "Set sync_interval: always (from 2.10), or see docs/guides/production.md#syncing."
            area.add("sync", "warning", said, fix)


def judge_room(area: Area, who: str, used: int, limit: int, setting: str) -> None:
    said = f"{who} uses {size(used)} of {size(limit)}."
    fix = f"Raise {setting}, or keep less: keep in [audit], or keep_keys in [bus] down to 13 hours."
    if used >= _FULL * limit:
        area.add("disk", "problem", f"{said} When it is full, new calls are refused.", fix)
    elif used >= _NEARLY_FULL * limit:
        area.add("disk", "warning", said, fix)
    else:
        area.add("disk", "ok", said)
