"""An issuer's public keys, fetched when they are needed and followed as they rotate."""

import asyncio
import json
import logging
import math
import ssl
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import httpx2

from toolbus_bridge.access.issuer import Issuer, safe_url

log = logging.getLogger(__name__)

Keys = tuple[dict[str, Any], ...]
PAUSE = 10.0
"""Seconds between two fetches, whatever tokens arrive."""
GRACE = 3600.0
"""How long keys outlast their refresh while the issuer is away."""
_TIMEOUT = 5.0
_MAX_BYTES = 1 << 20
_MAX_KEYS = 100


class NoKeysError(Exception):
    """No token can be judged, because the issuer is away."""


class KeySet:
    def __init__(self, issuer: Issuer, clock: Callable[[], float] = time.monotonic) -> None:
        self.issuer = issuer
        self.signs_users_in = False
        """Whether its metadata says so, which that of an issuer for CI jobs or pods does not."""
        self._clock = clock
        self._keys: Keys = ()
        self._fetched = self._tried = -math.inf
        self._is_failing = False
        self._fetching: asyncio.Task[None] | None = None

    async def get(self, *, look_again: bool = False) -> Keys:
        """The keys, as the same object for as long as they stay the same."""
        refresh, age = self.issuer.refresh, self._clock() - self._fetched
        # A busy bridge fetches ahead, so that no call waits.
        if look_again or age > 0.8 * refresh:
            if not self._fetching and self._clock() >= self._tried + min(PAUSE, refresh / 2):
                self._fetching = asyncio.create_task(self._fetch())
            is_needed = look_again or age > refresh + GRACE * self._is_failing
            if self._fetching and is_needed:
                await asyncio.shield(self._fetching)
            is_overdue = self._clock() - self._fetched > refresh + GRACE
            if is_overdue or (look_again and self._is_failing):
                raise NoKeysError
        return self._keys

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT), await asyncio.to_thread(self._client) as http:
                url = self.issuer.jwks_url or await self._discover(http)
                keys = _signing_keys(await _get(http, url))
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, RecursionError) as error:
            self._is_failing = True
            cause = str(error) or type(error).__name__
            log.warning("Cannot fetch the keys of %s: %s", self.issuer.issuer, cause)
        else:
            self._is_failing, self._fetched = False, self._clock()
            self._keys = self._keys if keys == self._keys else keys
        finally:
            self._fetching, self._tried = None, self._clock()

    def _client(self) -> httpx2.AsyncClient:
        ca = self.issuer.ca
        verify = ssl.create_default_context(cafile=ca) if ca else httpx2.create_ssl_context()
        return httpx2.AsyncClient(verify=verify, headers={"accept-encoding": "identity"})

    async def _discover(self, http: httpx2.AsyncClient) -> str:
        """Where the keys are, by OpenID Connect Discovery or else RFC 8414."""
        name = self.issuer.issuer
        parts = urlsplit(name.rstrip("/"))
        try:
            found = await _get(http, f"{parts.geturl()}/.well-known/openid-configuration")
        except ValueError:
            path = f"/.well-known/oauth-authorization-server{parts.path}"
            found = await _get(http, parts._replace(path=path).geturl())
        if found.get("issuer") != name:
            raise ValueError(f"it calls itself {found.get('issuer')!r:.200}; correct [jwt] issuer.")
        self.signs_users_in = (
            "authorization_endpoint" in found and "id_token_signing_alg_values_supported" in found
        )
        try:
            return safe_url(found.get("jwks_uri"))
        except ValueError as expected:
            raise ValueError(f"its jwks_uri is not {expected}.") from None


async def _get(http: httpx2.AsyncClient, url: str) -> dict[str, Any]:
    body = bytearray()
    async with http.stream("GET", url) as response:
        if response.status_code != 200:
            raise ValueError(f"{url} answered HTTP {response.status_code}.")
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MAX_BYTES:
                raise ValueError(f"{url} sent over {_MAX_BYTES >> 20} MiB.")
    try:
        document = json.loads(body)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise ValueError(f"{url} did not send a JSON object.")
    return document


def _signing_keys(document: dict[str, Any]) -> Keys:
    if not isinstance(keys := document.get("keys"), list):
        raise ValueError("the answer is not a JWK set.")
    # With a private key that has been published, anyone can sign.
    public = (key for key in keys if isinstance(key, dict) and "d" not in key)
    return tuple(key for key in public if key.get("use", "sig") == "sig")[:_MAX_KEYS]
