"""Callers that know nothing of the faults, and call again when they time out or are cut off."""

import asyncio
import contextlib
import hashlib
import itertools
import json
import random
import secrets
import time

from tests.chaos.history import (
    CUT_OFF,
    DEADLINE,
    ORDER,
    SHARED_LIMIT,
    Answer,
    Call,
    Request,
    secret_of,
)
from tests.rig.clients import ACCEPT, TASKS, bearer, error_kind, info, modern, text

MIX = {
    "read": 22,
    "write": 22,
    "flaky_read": 6,
    "careful_write": 10,
    "paced_read": 8,
    "paced_write": 6,
    "read_or_read": 6,
    "read_or_write": 7,
    "write_or_read": 6,
    "write_or_write": 7,
    ORDER: 6,
}
LARGE = 1_200_000
_FOR_GOOD = 99
"""More refusals than a step has attempts, so that its order stops halfway."""
PATIENCE = 2 * DEADLINE
_ASKS_FOR = 5 * DEADLINE
"""Its own timeouts and the kills of bridges can cut one request after another short."""
_FILLS_THE_LIMIT = 48
"""At more calls a second, the mix's share of paced tools would overload their limit for good."""


def plan_calls(seed, count, seconds):
    chance, calls = random.Random(f"calls {seed}"), []
    thinning = min(1, _FILLS_THE_LIMIT * seconds / count)
    weights = [n * (thinning if tool in SHARED_LIMIT.tools else 1) for tool, n in MIX.items()]
    # Most large results are kept for a day, and must leave room on a small disk.
    large_every = max(200, count // 100)
    for number, tool in enumerate(chance.choices(list(MIX), weights, k=count)):
        call = Call(f"call-{number}", tool, at=seconds * number / count)
        if tool in SHARED_LIMIT.tools:
            call.at -= call.at % 3  # In clumps, so that the limit has something to hold back.
        call.takes_tasks = chance.random() < 0.15
        call.legacy = not call.takes_tasks and chance.random() < 0.35
        is_slow = chance.random() < (0.5 if call.takes_tasks else 0.05)
        call.seconds = round(chance.uniform(1, 4) if is_slow else chance.uniform(0, 0.3), 3)
        call.refusals = chance.choice([0, 1, 2])
        if tool == ORDER and chance.random() < 0.06:
            call.refusals = _FOR_GOOD
        call.padding = LARGE if number % large_every == 100 else 0
        call.keyed = chance.random() < 0.5
        if call.keyed and chance.random() < 0.25:
            call.repeat_after = chance.choice([0, call.seconds / 2, chance.uniform(1, 10)])
        # Each repeat of a read takes new turns, and would push the limit into lasting overload.
        if not (call.keyed or call.takes_tasks or tool == "paced_read") and chance.random() < 0.3:
            # Some give up early, some late, and some just as the answer comes.
            call.seconds = round(chance.uniform(0.5, 3), 3)
            call.timeout = call.seconds * chance.choice([0.2, 0.5, 0.8, chance.uniform(1, 1.02)])
        calls.append(call)
    return calls


class Callers:
    def __init__(self, ports, seed):
        """`ports` has each bridge's, by its name."""
        self._ports = ports
        self._seed = seed

    async def send_all(self, calls):
        began = time.monotonic()
        async with asyncio.TaskGroup() as group:
            for call in sorted(calls, key=lambda call: call.at):
                await asyncio.sleep(began + call.at - time.monotonic())
                group.create_task(self.send(call))

    async def send(self, call, first=None):
        """`first` is the bridge to try first."""
        names = random.Random(f"{self._seed} {call.token}").sample(
            list(self._ports), len(self._ports)
        )
        names.sort(key=lambda name: name != first)
        callers = [self._pursue(call, names, 0)]
        if call.repeat_after is not None:
            callers.append(self._pursue(call, names[1:] + names[:1], call.repeat_after))
        await asyncio.gather(*callers)

    async def _pursue(self, call, names, delay):
        """Ask one bridge after another, for as long as there is no answer."""
        await asyncio.sleep(delay)
        message, is_task, give_up = _tools_call(call), False, time.time() + _ASKS_FOR
        timeout, cancellation = call.timeout, None
        login = bearer(secret_of(call.caller))
        for name in itertools.cycle(names):
            if time.time() > give_up:
                return
            if cancellation:
                if not await self._ask(name, login, *cancellation, timeout):
                    continue
                cancellation = None
            message[1]["id"] += 1
            if request := await self._ask(name, login, *message, timeout):
                call.requests.append(request)
                if request.ending == "working":
                    message, is_task = _tasks_get(request.detail), True
                if request.ending not in ("working", "not ready", *CUT_OFF):
                    return
                if request.ending in ("timed out", "crossed"):
                    timeout, cancellation = timeout * 2, call.legacy and _cancellation(*message)
                    continue
            await asyncio.sleep(0.5 if is_task else 0.05)

    async def _ask(self, bridge, login, headers, body, timeout):
        """None if nothing listens. Plain streams leave the processors to the bus."""
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self._ports[bridge])
        except ConnectionError:
            return None
        data, sent = json.dumps(body).encode(), time.time()
        headers = headers | login | {"Host": "127.0.0.1", "Connection": "close"}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        start = f"POST /mcp HTTP/1.1\r\n{head}Content-Length: {len(data)}\r\n\r\n"
        writer.write(start.encode() + data)
        response = asyncio.ensure_future(_response(reader))
        try:
            ending = _understand(
                *await asyncio.wait_for(asyncio.shield(response), timeout or PATIENCE)
            )
        except TimeoutError:
            ending = (await _hang_up(writer, response),) if timeout else ("silent",)
        except (ConnectionError, asyncio.IncompleteReadError):
            ending = ("dropped",)
        finally:
            response.cancel()
            writer.transport.abort()
        return Request(bridge, sent, time.time(), *ending)


async def _hang_up(writer, response):
    """Close our side, and see whether the bridge had sent an answer before it could know."""
    if not writer.is_closing():
        with contextlib.suppress(OSError):
            writer.write_eof()
    with contextlib.suppress(OSError, asyncio.IncompleteReadError):
        if _understand(*await asyncio.wait_for(response, 0.5))[0] == "answered":
            return "crossed"
    return "timed out"


def _cancellation(headers, body):
    params = {"requestId": body["id"]}
    return headers, {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}


def _tools_call(call):
    arguments = {"token": call.token, "seconds": call.seconds, "refusals": call.refusals}
    arguments |= {"padding": "x" * call.padding, "swell": call.swell}
    params = {"name": call.tool, "arguments": arguments}
    if call.legacy:
        key = {"Idempotency-Key": call.token} if call.keyed else {}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        # A bridge takes any well-formed session id. This one declares no capabilities.
        session = {"Mcp-Session-Id": f"{secrets.token_hex(16)}.e30="} if call.timeout else {}
        return ACCEPT | {"MCP-Protocol-Version": "2025-11-25"} | key | session, body
    key = {"toolbus/idempotency-key": call.token} if call.keyed else {}
    return modern("tools/call", params | {"_meta": key | (TASKS if call.takes_tasks else {})})


def _tasks_get(task_id):
    return modern("tasks/get", {"taskId": task_id, "_meta": TASKS})


async def _response(reader):
    """The status, and the body or its last event."""
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
    headers, body = dict(line.split(": ", 1) for line in lines), b""
    if "content-length" in headers:
        body = await reader.readexactly(int(headers["content-length"]))
    else:
        while size := int(await reader.readuntil(b"\r\n"), 16):
            body += (await reader.readexactly(size + 2))[:-2]
    if "event-stream" in headers.get("content-type", ""):
        body = body.rpartition(b"\ndata: ")[2]
    return int(status.split()[1]), body


def _understand(status, body):
    """A request's ending, answer and detail."""
    if status == 503 or b"ask again shortly" in body[:200]:
        return ("not ready",)
    with contextlib.suppress(ValueError, KeyError):
        result = json.loads(body)["result"]
        if result.get("status") == "working":
            return "working", None, result["taskId"]
        result = result["result"] if "taskId" in result else result
        ours, whole = info(result), text(result)
        digest = hashlib.sha256(whole.encode()).hexdigest()
        return "answered", Answer(
            ours["id"], ours["served_by"], whole[:400], digest, error_kind(result)
        )
    return "refused", None, f"{status} {body[:300].decode(errors='replace')}"
