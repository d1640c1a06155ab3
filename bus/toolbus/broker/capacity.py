"""How many bytes the broker lets an account store.

An account's max_file is told to its clients, but the server's max_file_store is not. It shows only
in which sizes the server would reserve for a stream. So we ask for sizes in an update that is
refused either way: for want of room, or after that check for taking another stream's subject.
"""

import math
from typing import Any

import msgspec

from toolbus.broker.connection import NO_STREAM, Connection
from toolbus.broker.limits import CANNOT_RESERVE, STREAM_TOO_LARGE
from toolbus.broker.quota import SMALLEST
from toolbus.broker.stream import Stream
from toolbus.concurrency.bulk_reads import in_batches
from toolbus.model.errors import BrokerError, DeniedError

_SUBJECT_TAKEN = 10065
_STEP = 2 ** (1 / 128)
"""The limit is found to within this factor."""
_STEPS = 128 * 34
_MOST_STREAMS = 256


class Capacity:
    def __init__(self, connection: Connection, probe: Stream, taken: str, replicas: int) -> None:
        """`taken` is the subject of a stream that is made before `probe`."""
        self._connection = connection
        self._probe = probe
        self._taken = taken
        self._replicas = replicas
        self._step: int | None = None
        self._epoch = -1
        self._server_limit = math.inf

    def doubt(self) -> None:
        """Have the next `read` ask the server again, as it does after a reconnect."""
        self._epoch = -1

    async def read(self) -> tuple[float, float]:
        """The account's limit, which may be infinite, and its use. Both are for one replica."""
        account, epoch = await self._connection.read_account(), self._connection.epoch
        copies = 1 if account.tier else self._replicas
        if account.limits.max_storage > 0:
            return account.limits.max_storage / copies, account.storage / copies
        if epoch != self._epoch:
            try:
                await self._ask_server()
            except DeniedError:
                self._server_limit = math.inf
            self._epoch = epoch
        return self._server_limit, account.storage / copies

    async def _ask_server(self) -> None:
        if not (info := await self._probe.info()):
            raise BrokerError("the broker is not set up yet")
        config = info["config"] | {"subjects": [self._taken]}

        async def fits(step: int) -> bool:
            if not 0 <= step < _STEPS:
                return step < 0
            size = max(0, config["max_bytes"]) + int(SMALLEST * _STEP**step)
            answer = await self._connection.request(
                f"{self._connection.api_prefix}.STREAM.UPDATE.{self._probe.name}",
                msgspec.json.encode(config | {"max_bytes": size}),
            )
            error = msgspec.json.decode(answer.data).get("error", {})
            if error.get("err_code") not in (_SUBJECT_TAKEN, STREAM_TOO_LARGE, CANNOT_RESERVE):
                raise BrokerError(error.get("description", "the broker took a stream's subject"))
            return bool(error["err_code"] != CANNOT_RESERVE)

        if self._step is not None and await fits(self._step) and not await fits(self._step + 1):
            return
        low, high = -1, _STEPS
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if await fits(middle) else (low, middle)
        # What the account has reserved is its own to use. Bridges have no right to STREAM.LIST.
        names = (await self._connection.stream_names())[:_MOST_STREAMS]
        infos = await in_batches(self._info, names)
        configs = (each["config"] for each in infos if each)
        reserved = sum(
            max(0, each["max_bytes"])
            for each in configs
            if each["storage"] == "file" and each["num_replicas"] >= self._replicas
        )
        # If other accounts have reserved it all, nothing says how much of it is in use.
        self._server_limit = (SMALLEST * _STEP**low * (low >= 0) + reserved) or math.inf
        self._step = low

    async def _info(self, name: str) -> dict[str, Any]:
        return await self._connection.api(f"STREAM.INFO.{name}", ignore=(NO_STREAM,))
