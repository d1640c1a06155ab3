"""How a confined worker, which may create nothing, has a bridge open a queue for it."""

import re

from msgspec.structs import replace

from toolbus.broker.connection import Connection, Message
from toolbus.broker.limits import LimitError
from toolbus.broker.subjects import Subjects
from toolbus.concurrency.background import Background
from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError
from toolbus.model.envelopes import Link
from toolbus.model.errors import BrokerError, DeniedError
from toolbus.model.names import GROUP_NAME
from toolbus.stores.queues.queue import Queue

_QUEUE = re.compile(r"[\w=-]+\.[\w=-]+\.[\w-]+", re.ASCII)
_LIMIT = "Toolbus-Limit"
"""The header of an answer whose problem is this limit of the broker."""
_links: Codec[Link] = Codec(Link)
_problems: Codec[str] = Codec(str)


class Openings:
    def __init__(
        self, connection: Connection, subjects: Subjects, queue: Queue, background: Background
    ) -> None:
        self._connection = connection
        self._subjects = subjects
        self._queue = queue
        self._background = background

    async def ask(self, link: Link) -> None:
        subject = self._subjects.openings(link.group)
        try:
            answer = await self._connection.request(subject, codec.encode(link))
        except DeniedError:
            raise
        except BrokerError:
            raise BrokerError("no bridge has answered") from None
        if problem := _problems.decode(answer.data):
            if limit := (answer.headers or {}).get(_LIMIT):
                raise LimitError(limit, problem)
            raise BrokerError(f"a bridge could not open the queue of {link.tool}: {problem}")

    async def serve(self) -> None:
        """Every bridge answers, so one that is frozen holds nobody up."""

        def on_message(message: Message) -> None:
            self._background.spawn(self._answer(message))

        await self._connection.subscribe(self._subjects.openings("*"), on_message)

    async def _answer(self, message: Message) -> None:
        # The broker vouches for the subject alone, so the group is taken from there.
        group, problem, headers = message.subject.rpartition(".")[2], "", None
        try:
            link = replace(_links.decode(message.data), group=group)
            if not (GROUP_NAME.fullmatch(group) and _QUEUE.fullmatch(link.queue)):
                raise FormatError("that is not the name of a queue")
            await self._queue.open(link)
        except LimitError as error:
            problem, headers = str(error), {_LIMIT: error.limit}
        except (BrokerError, FormatError) as error:
            problem = str(error)
        # Our rights must not carry an answer to a subject of the worker's choosing.
        if message.reply.startswith(("_R_.", "_INBOX.")):
            self._connection.publish(message.reply, codec.encode(problem), headers=headers)
