"""One tool version as the bridge shows and checks it."""

import copy
from functools import cached_property
from typing import Any

import msgspec
from mcp.shared.inbound import X_MCP_HEADER_KEY
from msgspec.structs import replace

from toolbus.config.adaptations import ADAPTING_KEYS
from toolbus.model.catalog import Definition
from toolbus.model.errors import Kind
from toolbus.model.fingerprints import fingerprint
from toolbus.model.payload import NO_JSON
from toolbus.model.policy import Policy
from toolbus.model.recent import Recent
from toolbus.model.tools import checksums
from toolbus.model.tools.apps import is_visible_to
from toolbus.model.tools.restrictions import RestrictedSchema
from toolbus.model.tools.schema_repair import allowing_nulls, with_nullable_options
from toolbus.model.tools.schemas import Schema
from toolbus.model.versions import Version
from toolbus.stores.credentials.lists import CONNECT, PROVIDER_ENDING
from toolbus_bridge.catalog.decimals import with_decimal_numbers
from toolbus_bridge.catalog.guards import Guards
from toolbus_bridge.catalog.portable import portable
from toolbus_bridge.model import retirement
from toolbus_bridge.model.refusal import NO_WORKER, RefusedError

_OF_THE_SCHEMA = ("arguments", "conversion_schema", "_arguments", "has_header_arguments")


def effective_policy(definition: Definition, guards: Guards, has_pin: bool) -> Policy:
    """A pin that exists holds, whatever the worker now says."""
    policy = guards.tightened(definition)
    return replace(policy, pinned=True) if has_pin else policy


class CatalogEntry:
    def __init__(self, definition: Definition, guards: Guards, has_pin: bool = False) -> None:
        self.definition = definition
        checksum = checksums.checksum(definition.listing)
        self.damage = checksums.damage(definition, checksum)
        policy = effective_policy(definition, guards, has_pin)
        self.link = replace(definition.link_on(), policy=policy, checksum=checksum)
        self.unmet = guards.unmet(definition)
        self.provider = definition.provider
        self.version = Version(definition.version)
        self.input_schema: dict[str, Any] = definition.listing.get("inputSchema", {})
        schema = definition.listing.get("outputSchema")
        self.has_output_schema = bool(schema)
        self.wraps_result = bool(schema and schema.get("type") != "object")
        """Older clients take only objects as structured results."""
        self.is_app_only = not is_visible_to("model", definition.listing)
        self.is_personal = bool(definition.needs) and self.provider.id.endswith(PROVIDER_ENDING)
        """Its server lists for each caller."""
        self.is_connect = self.is_personal and CONNECT in (definition.listing.get("_meta") or ())

    @cached_property
    def is_adapted(self) -> bool:
        return not ADAPTING_KEYS.keys().isdisjoint(self.definition.sources)

    def as_listed(self, listing: dict[str, Any]) -> "CatalogEntry":
        """With a caller's own listing, unless an operator has pinned or adapted it."""
        if self.is_adapted or self.link.policy.pinned or listing == self.definition.listing:
            return self
        if not (own := self._variants.get(key := fingerprint(listing))):
            self._variants.put(key, own := copy.copy(self))
            own._portable, own.input_schema = portable(listing), listing["inputSchema"]
            for derived in _OF_THE_SCHEMA:
                vars(own).pop(derived, None)
        return own

    @cached_property
    def _variants(self) -> "Recent[str, CatalogEntry]":
        return Recent(64)

    @cached_property
    def arguments(self) -> Schema:
        return self._arguments

    @cached_property
    def conversion_schema(self) -> Schema | None:
        """A withheld tool has one too, since a repeat is known by its converted arguments."""
        return None if self.damage else self._arguments

    @cached_property
    def _arguments(self) -> Schema:
        schema = self.input_schema
        if self.definition.takes_null_for_nothing:
            schema = with_nullable_options(schema)
        schema = allowing_nulls(schema)
        schema = schema if self.provider.id else with_decimal_numbers(schema)
        adapted = self.link.policy.adapted
        return RestrictedSchema(schema, adapted) if adapted else Schema(schema)

    @cached_property
    def _portable(self) -> dict[str, Any]:
        return portable(self.definition.listing)

    @cached_property
    def has_header_arguments(self) -> bool:
        return X_MCP_HEADER_KEY.encode() in msgspec.json.encode(self.input_schema)

    @cached_property
    def output_schema(self) -> msgspec.Raw:
        schema = self.definition.listing.get("outputSchema")
        return msgspec.Raw(msgspec.json.encode(schema)) if schema else NO_JSON

    @cached_property
    def report_basis(self) -> str:
        """A digest of the listing and the examples. A report on others is out of date."""
        examples = msgspec.to_builtins(list(self.definition.examples))
        return fingerprint([self.link.checksum, examples])

    @property
    def stage(self) -> retirement.Stage:
        return retirement.stage(self.link.policy)

    def listing(self) -> dict[str, Any]:
        listing, policy = self._portable, self.link.policy
        if policy.is_retiring:
            said = f"{retirement.notice('This tool', policy)}\n\n{listing.get('description') or ''}"
            meta = {**(listing.get("_meta") or {}), retirement.META: retirement.facts(policy)}
            listing = listing | {"description": said.strip(), "_meta": meta}
        return listing


class Withheld(CatalogEntry):
    """A tool that takes no arguments at all, so that a key can only get an earlier outcome."""

    def __init__(self, definition: Definition, guards: Guards) -> None:
        super().__init__(definition, guards, has_pin=True)
        # Were a call published all the same, no worker would have this checksum.
        self.link.checksum = "withheld"
        self.link.policy = replace(self.link.policy, fallback=())

    @cached_property
    def arguments(self) -> Schema:
        reason = "is withheld until an operator has looked at its definition"
        raise RefusedError(Kind.UNAVAILABLE, reason)


class Absent(CatalogEntry):
    """A tool with no worker and no fallback, for which calls no longer wait."""

    @cached_property
    def arguments(self) -> Schema:
        raise RefusedError(Kind.UNAVAILABLE, NO_WORKER, retry_after=5.0)
