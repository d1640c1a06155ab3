"""What bridges and workers ask each other about one credential.

A worker knows a server's address and client, and a bridge knows who is in the browser, so a sign-in
takes both. They speak on a scope with the credential's name, which is what a group has rights to.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from toolbus.broker.connection import Message
from toolbus.broker.messenger import Messenger
from toolbus.broker.subjects import Subjects
from toolbus.concurrency.background import Background
from toolbus.model.codec import Codec, Record
from toolbus.model.errors import BrokerError
from toolbus.model.names import credential_scope
from toolbus.stores.credentials.exchanging import Exchange, FindToken
from toolbus.stores.credentials.store import NoKeyError


class BeginLogin(Record, tag="begin-login"):
    """Give the provider's URL to which this caller's browser is to go."""

    caller: str
    browser: str
    """A secret that only this browser holds."""
    bridge_url: str
    """Where that browser reaches the bus, without a slash at the end."""


class FinishLogin(Record, tag="finish-login"):
    """The browser has come back to this URL. Get and store the caller's tokens."""

    caller: str
    browser: str
    callback_url: str


class Disconnect(Record, tag="disconnect"):
    """Remove this caller's tokens, and have the provider revoke them."""

    caller: str


class Relist(Record, tag="relist"):
    """The caller has a new credential. Ask the server what it lists for that one."""

    caller: str


class Changed(Record, tag="changed"):
    """For all to hear, and none to answer: this caller's credential or list is new, or gone."""

    caller: str


Question = BeginLogin | FinishLogin | Disconnect | Relist | FindToken | Exchange | Changed
Q = TypeVar("Q", bound=Question)


class _Asked(Record, tag="asked"):
    question: Question
    id: str = ""
    to: str = ""


class _Answer(Record, tag="answer"):
    id: str
    value: str = ""
    problem: str = ""
    code: str = ""


_messages: Codec[_Asked | _Answer] = Codec(_Asked | _Answer)
_Handler = Callable[[str, Any], Awaitable[str | None]]


class AskError(Exception):
    """A process has declined. The message is a clause for the caller, and holds no secret."""

    def __init__(self, problem: str, code: str = "") -> None:
        super().__init__(problem)
        self.code = code


class Asks:
    def __init__(
        self, messenger: Messenger, subjects: Subjects, me: str, background: Background
    ) -> None:
        """`messenger` must seal with the credentials' key."""
        self._messenger, self._subjects = messenger, subjects
        self._me, self._background = me, background
        self._handlers: list[tuple[str, type, _Handler]] = []
        self._open: dict[tuple[str, str], asyncio.Future[_Answer]] = {}
        self._hears_all = False

    async def join(self, name: str) -> None:
        """Hear what is said about this credential. A bridge joins "*", which is all of them."""
        is_heard = self._hears_all and "." not in name
        if not is_heard and self._messenger.cipher.seals:
            self._hears_all |= name == "*"
            await self._messenger.listen(self._subject(name), _messages, self._hear, "a question")

    @contextlib.contextmanager
    def answering(
        self, name: str, kind: type[Q], handler: Callable[[str, Q], Awaitable[str | None]]
    ) -> Iterator[None]:
        """`handler` gets the name and the question. It raises AskError, or is silent with None."""
        self._handlers.append(entry := (name, kind, handler))
        try:
            yield
        finally:
            self._handlers.remove(entry)

    async def ask(self, name: str, question: Question, to: str, seconds: float) -> str:
        """Ask the process `to`, or with "" all. Raises AskError, BrokerError or TimeoutError."""
        await self.join(name)
        asked = _Asked(question, secrets.token_hex(16), to)
        waiting = self._open[name, asked.id] = asyncio.Future()
        try:
            await self._send(name, asked)
            answer = await asyncio.wait_for(waiting, seconds)
        finally:
            del self._open[name, asked.id]
        if answer.problem:
            raise AskError(answer.problem, answer.code)
        return answer.value

    async def tell(self, name: str, news: Changed) -> None:
        """It may be lost."""
        with contextlib.suppress(BrokerError):
            await self._send(name, _Asked(news))

    async def _send(self, name: str, message: _Asked | _Answer) -> None:
        if not self._messenger.cipher.seals:
            raise NoKeyError
        self._messenger.send(self._subject(name), message)

    def _subject(self, name: str) -> str:
        return self._subjects.signals(credential_scope(name))

    def _hear(self, said: _Asked | _Answer, message: Message) -> None:
        # The broker vouches for the subject alone, so the name is taken from there.
        name = message.subject.removeprefix(self._subject(""))
        if isinstance(said, _Answer):
            if (waiting := self._open.get((name, said.id))) and not waiting.done():
                waiting.set_result(said)
        elif said.to in ("", self._me):
            for about, kind, handler in self._handlers:
                if about in (name, "*") and isinstance(said.question, kind):
                    self._background.spawn(self._answer(name, said, handler))

    async def _answer(self, name: str, asked: _Asked, handler: _Handler) -> None:
        try:
            if (value := await handler(name, asked.question)) is None:
                return
            answer = _Answer(asked.id, value)
        except AskError as error:
            answer = _Answer(asked.id, problem=str(error), code=error.code)
        except BrokerError as error:
            answer = _Answer(asked.id, problem=f"the broker did not answer ({error})")
        if asked.id:
            with contextlib.suppress(BrokerError):
                await self._send(name, answer)
