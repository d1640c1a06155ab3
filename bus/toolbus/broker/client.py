"""nats-py's client, mended where it loses messages or overlooks an account's limits."""

from typing import Any

import nats.errors
from nats.aio.client import DEFAULT_FLUSH_TIMEOUT, Client


class SubscriptionRefusedError(nats.errors.Error):
    """The connection is at max_subscriptions. The server does not say which one it refused."""


class MendedClient(Client):
    _refused_trials: int | None = None
    """Counts while `room_for` runs."""

    async def flush(self, timeout: int = DEFAULT_FLUSH_TIMEOUT) -> None:
        """nats-py's PING overtakes what it has buffered, so only a second one confirms that.

        With one, a drain ends before the server has read its UNSUB, and drops what comes meanwhile.
        """
        await super().flush(timeout)
        await super().flush(timeout)

    async def room_for(self, wanted: int, subject: str) -> int:
        """How many of `wanted` further subscriptions the server would take. Ask one at a time.

        It tells no client its limit. The trials and their ends go out in one piece, so they never
        take the place of a real subscription.
        """
        numbers = range(self._sid + 1, self._sid + 1 + wanted)
        self._sid += wanted
        trials = [f"SUB {subject} {n}\r\n" for n in numbers] + [f"UNSUB {n}\r\n" for n in numbers]
        self._refused_trials = 0
        try:
            await self._send_command("".join(trials).encode())
            await self.flush()
            return wanted - self._refused_trials
        finally:
            self._refused_trials = None

    async def _process_err(self, err_msg: str) -> None:
        """nats-py would close the connection for a refused subscription. The server does not."""
        if "maximum subscriptions" not in err_msg:
            await super()._process_err(err_msg)
        elif self._refused_trials is None:
            await self._error_cb(SubscriptionRefusedError())
        else:
            self._refused_trials += 1

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        """An account's max_payload comes in a second greeting, after the login."""
        if info.get("max_payload", 0) > 0:
            self._max_payload = info["max_payload"]
        await super()._process_info(info, initial_connection)
