"""Keeps secrets out of a report, which people paste into tickets."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from toolbus.config import values
from toolbus.config.config_file import SERVERS_FILE, Config
from toolbus.model.errors import SetupError
from toolbus.telemetry import masking
from toolbus.text.sensitive import is_well_known
from toolbus_workers.config.entry import ServerEntry
from toolbus_workers.config.servers_file import read_entries

_SECRET_KEYS = ("tokens", "keys", "headers", "credentials", "channels")
_FOLDERS = ("PWD", "OLDPWD")
"""Named like passwords."""
_SHORTEST = 4


class Redactor:
    def __init__(self, config: Config, targets: Sequence[str]) -> None:
        variables = {name: value for name, value in os.environ.items() if name not in _FOLDERS}
        found = {*_within(variables), *_within(config.sections), *_of_mounts(targets)}
        for name, value in os.environ.items():
            if name.startswith("OTEL_") and name.endswith("_HEADERS"):
                found |= {unquote(pair.partition("=")[2]) for pair in value.split(",")}
        # A server may quote a token without the "Bearer" before it.
        found |= {secret.split()[-1] for secret in found if secret.strip()}
        self._secrets = sorted((s for s in found if len(s) >= _SHORTEST), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, masking.MASK)
        return masking.scrub(text, [])


def _within(value: object, is_secret: bool = False) -> Iterator[str]:
    """The texts under a secret's name, at any depth, with their variables filled in."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _within(item, is_secret or name in _SECRET_KEYS or is_well_known(name))
    elif isinstance(value, list):
        for item in value:
            yield from _within(item, is_secret)
    elif is_secret and isinstance(value, str):
        with contextlib.suppress(SetupError):
            yield values.expand(value, "")


def _of_mounts(targets: Sequence[str]) -> Iterator[str]:
    for target in targets:
        if SERVERS_FILE.fullmatch(target):
            with contextlib.suppress(SetupError):
                for entry in read_entries(Path(target).expanduser()):
                    if isinstance(entry, ServerEntry):
                        yield from _within(vars(entry.server))
