"""MongoDB: a connection and a session for each call, and what its errors mean."""

import asyncio
import contextlib
import logging
import re
import warnings
from collections.abc import Callable, Collection, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from bson.errors import BSONError
from pymongo import AsyncMongoClient, errors
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.database import AsyncDatabase

from toolbus import PermissionDeniedError, ToolError, TransientError
from toolbus_workers import Section, nearest
from toolbus_workers.builtin.nosql import guard, values

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE = 5
"""The seconds to connect, and to stop a query."""
_GRACE = 1
"""The seconds that the server has to enforce the time limit itself."""
_URL = re.compile(r"mongodb(\+srv)?://[^/?]+/[^/?@.]+(\?.*)?")
_UNAUTHORIZED = 13
_TOO_LARGE = 10334
# A node is out of reach, stops or steps down, or someone ended the query or its cursor.
_PASSING = {6, 7, 43, 89, 91, 133, 134, 175, 189, 237, 262, 9001, 11600, 11601, 11602}


@dataclass(frozen=True)
class Connection:
    database: AsyncDatabase[Any]
    session: AsyncClientSession
    milliseconds: int
    """The time limit."""
    kinds: dict[str, str]
    """Each collection that may be read, and whether it is a view or another kind."""

    @property
    def views(self) -> set[str]:
        return {name for name, kind in self.kinds.items() if kind == "view"}

    def require(self, collections: Iterable[str]) -> None:
        """MongoDB would take a misspelt collection for an empty one."""
        for name in sorted(set(collections) - self.kinds.keys()):
            hint = nearest(name[:200], self.kinds)[:2000]
            raise ToolError(f"There is no collection {name[:200]!r}. {hint}")


class MongoDB:
    def __init__(
        self, section: Section, url: str, seconds: float, only: Collection[str] | None
    ) -> None:
        """With `only`, other collections are treated as if they did not exist."""
        self._url, self._seconds, self._only = url, seconds, only
        if (name := self._database_name()) is None:
            raise section.mistake(
                'url must be like "mongodb://user:password@host/database", with valid options. '
                "In a password, write @ as %40, / as %2F, ? as %3F and % as %25."
            )
        if name.lower() in ("admin", "config", "local"):
            raise section.mistake(
                f"url names {name}, which is the server's own database. Name the one to read, "
                "and add ?authSource=admin if the user is defined there."
            )

    def _database_name(self) -> str | None:
        """pymongo's errors and warnings can quote a URL, and parts of one that it has misread."""
        invalid = (errors.PyMongoError, OSError, TypeError, ValueError, Warning)
        with contextlib.suppress(*invalid), warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            if _URL.fullmatch(self._url):
                return self._client().get_default_database().name
        return None

    def _client(self) -> AsyncMongoClient[Any]:
        """It connects when it is first used. Retries are left to the bus."""
        return AsyncMongoClient(
            self._url,
            retryReads=False,
            serverSelectionTimeoutMS=_PATIENCE * 1000,
            connectTimeoutMS=_PATIENCE * 1000,
            socketTimeoutMS=(self._seconds + _PATIENCE) * 1000,
        )

    async def run(self, work: Callable[[Connection], Coroutine[Any, Any, T]]) -> T:
        """Work that is cancelled, or takes too long, is also stopped on the server."""
        client = self._client()
        try:
            connection = await self._open(client)
            try:
                return await _within(self._seconds + _GRACE, work(connection))
            except TimeoutError:
                await _stop(connection)
                raise self._too_slow() from None
            except asyncio.CancelledError:
                await _stop(connection)
                raise
            except (errors.PyMongoError, BSONError) as error:
                raise self._meaning(error) from None
        finally:
            await client.close()

    async def _open(self, client: AsyncMongoClient[Any]) -> Connection:
        try:
            return await _within(_PATIENCE + _GRACE, self._connect(client))
        except (errors.PyMongoError, TimeoutError) as error:
            if getattr(error, "code", None) == _UNAUTHORIZED:
                raise self._meaning(error) from None
            log.warning("Cannot connect to MongoDB: %s", str(error) or "it is silent")
            raise TransientError("cannot connect to the database", changed_nothing=True) from None

    async def _connect(self, client: AsyncMongoClient[Any]) -> Connection:
        await client.aconnect()
        database = client.get_default_database(codec_options=values.CODEC)
        # With these options, a user who may read only some collections gets those.
        listed = await database.list_collections(nameOnly=True, authorizedCollections=True)
        kinds = {each["name"]: each["type"] async for each in listed}
        chosen = sorted(name for name in kinds if self._only is None or name in self._only)
        readable = {name: kinds[name] for name in chosen if not guard.is_internal(name)}
        return Connection(database, client.start_session(), int(self._seconds * 1000), readable)

    def _meaning(self, error: Exception) -> Exception:
        match error:
            case errors.ExecutionTimeout():
                return self._too_slow()
            case errors.OperationFailure() if error.code == _UNAUTHORIZED:
                return PermissionDeniedError(
                    "the database's user may not read that; nosql_schema lists what is allowed"
                )
            case errors.OperationFailure() if error.code == _TOO_LARGE:
                return ToolError(
                    "A document would be over MongoDB's limit of 16 MiB. "
                    "Leave out fields with $project, or shorten lists with $slice."
                )
            case errors.DocumentTooLarge():
                return rejected("it is over 16 MiB")
            case errors.OperationFailure() if error.code not in _PASSING:
                return rejected((error.details or {}).get("errmsg", error))
            case BSONError():
                return rejected(error)
        log.warning("MongoDB broke off a query: %s", type(error).__name__)
        return TransientError("the database broke off the query", changed_nothing=True)

    def _too_slow(self) -> ToolError:
        return ToolError(
            f"The query was stopped after {self._seconds:g} s. Narrow it with a filter or an "
            "early $match, on fields that nosql_schema shows an index for."
        )


def rejected(reason: object) -> ToolError:
    said = str(reason)[:2000]  # It can quote a whole value.
    return ToolError(f"The database rejected the query: {said}")


async def _within(seconds: float, work: Coroutine[Any, Any, T]) -> T:
    """Like `wait_for`, but it insists: pymongo can lose a cancellation that comes as it sends."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=seconds)
        if task.done():
            return task.result()
        raise TimeoutError
    finally:
        while task.cancel():
            await asyncio.wait([task], timeout=0.1)
        if not task.cancelled():
            task.exception()  # Or asyncio would log an error that no longer matters.


async def _stop(connection: Connection) -> None:
    """Closing the connection would do, but a proxy may not pass that on. Any user may do this."""
    database = connection.database
    kill = database.client.admin.command(
        "killSessions", [connection.session.session_id], read_preference=database.read_preference
    )
    try:
        await _within(_PATIENCE, kill)
    except (errors.PyMongoError, TimeoutError) as error:
        log.warning("Cannot stop a query on MongoDB: %s", type(error).__name__)
