"""The entries of services that do not speak MCP: those with the key `openapi` or `grpc`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus_workers.config import tool_filter
from toolbus_workers.config.entry import (
    Choices,
    GrpcService,
    OAuth,
    OpenApiService,
    ServerEntry,
    Service,
    Tls,
)
from toolbus_workers.config.entry_table import Table
from toolbus_workers.config.remote_entries import URL_KEYS, check_url, headers_of, oauth_of
from toolbus_workers.config.tool_filter import OPERATION_LISTS

DEFAULT_MAX_RESPONSE = 10 * 2**20
"""A result has an answer both as text and as data, and must still fit into one message."""
_SHARED_KEYS = """
    headers http_headers env_http_headers bearer_token_env_var bearer_token oauth tls maxResponse
    prefix rename priority timeout tool_timeout_sec type transport
    description comment name title alwaysAllow autoApprove
"""
_OWN_KEYS = {"openapi": ("credentials", *URL_KEYS), "grpc": ("descriptors",)}
_TLS_KEYS = ("ca", "cert", "key")


def _refuse_unknown_keys(table: Table, kind: str) -> None:
    """No host writes such an entry, so a key such as `baseUrl` or `readOnly` is meant for us."""
    exact = (kind, *_OWN_KEYS[kind], *_SHARED_KEYS.split())
    lists = OPERATION_LISTS if kind == "openapi" else ()
    for key in table.written:
        is_comment = key.startswith(("_", "$", "//", "x-"))
        if not (
            is_comment or key in exact or tool_filter.plain(key) in (*tool_filter.KNOWN, *lists)
        ):
            shown = (
                ("includeTags", "excludeTags", "includeMethods", "excludeMethods") if lists else ()
            )
            hint = values.suggestion(key, (*exact, *shown, "include", "exclude"))
            raise SetupError(f"{table.origin}: unknown key {key!r}. {hint}".strip())


def _openapi(table: Table, passed: dict[str, str]) -> OpenApiService:
    _refuse_unknown_keys(table, "openapi")
    if url := table.get(str, "", *URL_KEYS).strip():
        check_url(url, "url", table)
    # A document has its own uses for `$`, so no variable is filled into one.
    document: Any = table.written["openapi"]
    if not isinstance(document, dict):
        document = table.get(str, "", "openapi").strip()
        if "://" in document:
            check_url(document, "openapi", table)
        elif not (document := table.path("openapi")):
            raise SetupError(f"{table.origin}: openapi must be a file, a URL or a document.")
    credentials = {name: secret.strip() for name, secret in table.strings("credentials").items()}
    lists = table.any_spelling(OPERATION_LISTS, tool_filter.names)
    choices = {OPERATION_LISTS[tool_filter.plain(key)]: each for key, each in lists.items()}
    if len(choices) < len(lists):
        raise SetupError(f"{table.origin}: two of {', '.join(lists)} mean the same. Keep one.")
    own = document, table.place.workspace, credentials, Choices(**choices)
    return OpenApiService(url, *_common(table, passed), *own)


def entry_for_document(document: Path | str) -> ServerEntry:
    """For a document that is itself a worker's target. Its file's name is the prefix."""
    path = document if isinstance(document, Path) else Path(urlsplit(document).path)
    service = OpenApiService("", {}, None, Tls(), DEFAULT_MAX_RESPONSE, document, Path.cwd())
    name = path.stem or "api"
    return ServerEntry(name, f"The API {name!r}", service, name)


def _grpc(table: Table, passed: dict[str, str]) -> GrpcService:
    _refuse_unknown_keys(table, "grpc")
    if "://" not in (url := table.get(str, "", "grpc").strip()):
        raise SetupError(f"{table.origin}: grpc must be http://HOST:PORT, or https:// for TLS.")
    check_url(url, "grpc", table, ("http", "https", "grpc"))
    return GrpcService(url, *_common(table, passed), table.path("descriptors"))


def _common(table: Table, passed: dict[str, str]) -> tuple[dict[str, str], OAuth | None, Tls, int]:
    settings = table.settings({"maxResponse": values.size("1KB", "32MB")})
    max_response = settings.get("maxResponse", DEFAULT_MAX_RESPONSE)
    return headers_of(table, passed), oauth_of(table), _tls(table), max_response


def _tls(table: Table) -> Tls:
    readers = dict.fromkeys(_TLS_KEYS, values.text)
    files = values.read_table(table.get(Any, {}, "tls"), readers, f"{table.origin}, key 'tls'")
    if "key" in files and "cert" not in files:
        raise SetupError(f"{table.origin}, key 'tls': a key needs its cert.")
    return Tls(**{key: table.found(name) for key, name in files.items()})


KINDS_OF_SERVICE: dict[str, Callable[[Table, dict[str, str]], Service]] = {
    "openapi": _openapi,
    "grpc": _grpc,
}
"""By the key that marks an entry, what reads it."""
