"""`[builtin.notify]`: mail and chat messages, to those whom the config allows."""

import ssl

from toolbus_workers import Section, Toolset, readers
from toolbus_workers.builtin.notify import addresses, chat, mail, smtp


def _unquoted(value: object) -> object:
    """A reader's error quotes the value, so what may hold a secret is checked later."""
    return value


_MAIL_KEYS: dict[str, readers.Reader] = {
    "smtp_host": _unquoted,
    "smtp_port": readers.count(1, 65535),
    "smtp_tls": smtp.read_tls,
    "smtp_user": readers.text,
    "smtp_password": _unquoted,
    "sender": addresses.read_sender,
    "recipients": readers.each(addresses.read_rule),
}
KEYS = _MAIL_KEYS | {"channels": _unquoted, "ca": readers.text}


def toolset(section: Section) -> Toolset:
    has_mail, has_chat = _MAIL_KEYS.keys() & section.settings, "channels" in section.settings
    if not (has_mail or has_chat):
        raise section.mistake(
            "give smtp_host, sender and recipients for send_email, or channels for send_message."
        )
    tools, trust = Toolset(), _trust(section)
    if has_mail:
        mail.offer(tools, section, trust)
    if has_chat:
        chat.offer(tools, section, trust)
    return tools


def _trust(section: Section) -> ssl.SSLContext:
    """The system's authorities, and that of `ca`: a private relay often goes with public Slack."""
    trust = ssl.create_default_context()
    if ca := section.settings.get("ca"):
        try:
            trust.load_verify_locations(section.path(ca))
        except OSError as error:
            problem = f"cannot load {section.path(ca)}: {error.strerror}"
            raise section.mistake(f"ca must be a file of PEM certificates; {problem}.") from None
    return trust
