import asyncio
import email.policy
import ssl
import threading
from dataclasses import dataclass
from email.message import EmailMessage

from aiosmtpd.smtp import SMTP, AuthResult

from tests.rig.services.authority import LOOPBACK, Authority

USER, PASSWORD = "bot", "correct-horse-battery"


@dataclass
class Mail:
    sender: str
    recipients: list[str]
    message: EmailMessage
    raw: bytes

    @property
    def body(self):
        return self.message.get_content().replace("\r\n", "\n")


class MailServer:
    """A real SMTP server on loopback, in a thread. With TLS it demands a login.

    `toml` is a `[builtin.notify]` section that lets anyone at example.com get mail through it.
    `script(step, *replies)` sets its next replies to "MAIL", "DATA", "QUIT" or a recipient. A reply
    can also be "hang up" or "stall", which at "DATA" come after it has kept the message.
    """

    def __init__(self, folder, tls="starttls", name=LOOPBACK, days=1):
        self.inbox, self.logins, self.sessions, self._replies = [], [], [], {}
        authority = Authority(folder, f"mail-{tls}")
        self._tls, self._context = tls, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(authority.issue("server", name, days=days))
        started = threading.Event()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(started)], daemon=True
        )
        self._thread.start()
        assert started.wait(30)
        self.settings = {
            "smtp_host": "127.0.0.1",
            "smtp_port": self.port,
            "smtp_tls": tls,
            "sender": "Our bot <bot@example.com>",
            "recipients": ["@example.com"],
            "ca": str(authority.path),
        } | ({} if tls == "none" else {"smtp_user": USER, "smtp_password": PASSWORD})
        self.toml = "[builtin.notify]\n" + "".join(
            f"{k} = {v!r}\n" for k, v in self.settings.items()
        )

    def script(self, step, *replies):
        self._replies[step] = list(replies)

    @property
    def is_idle(self):
        return not any(session.transport for session in self.sessions)

    async def _serve(self, started):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        implicit = self._context if self._tls == "implicit" else None
        server = await self._loop.create_server(self._session, "127.0.0.1", 0, ssl=implicit)
        self.port = server.sockets[0].getsockname()[1]
        started.set()
        await self._stop.wait()
        server.close()

    def _session(self):
        is_starttls = self._tls == "starttls"
        session = SMTP(
            self,
            hostname="mail.test",
            tls_context=self._context if is_starttls else None,
            require_starttls=is_starttls,
            auth_require_tls=is_starttls,  # aiosmtpd does not notice implicit TLS.
            authenticator=self._log_in,
        )
        self.sessions.append(session)
        return session

    def _log_in(self, server, session, envelope, mechanism, given):
        self.logins.append(login := (given.login.decode(), given.password.decode()))
        return AuthResult(success=login == (USER, PASSWORD), handled=False)

    async def _reply(self, server, step, usual="250 OK"):
        reply = (self._replies.get(step) or [usual]).pop(0)
        if reply == "hang up":
            server.transport.abort()
        if reply in ("hang up", "stall"):
            await asyncio.Event().wait()  # Until the connection is gone.
        return reply

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self._tls != "none" and not session.authenticated:
            return "530 5.7.0 Authentication required"
        envelope.mail_from = address
        return await self._reply(server, "MAIL")

    async def handle_RCPT(self, server, session, envelope, address, options):
        if (reply := await self._reply(server, address)).startswith("2"):
            envelope.rcpt_tos.append(address)
        return reply

    async def handle_DATA(self, server, session, envelope):
        if not (self._replies.get("DATA") or [""])[0].startswith(("4", "5")):
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            self.inbox.append(
                Mail(envelope.mail_from, envelope.rcpt_tos, message, envelope.content)
            )
        return await self._reply(server, "DATA")

    async def handle_QUIT(self, server, session, envelope):
        return await self._reply(server, "QUIT", "221 Bye")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(30)
