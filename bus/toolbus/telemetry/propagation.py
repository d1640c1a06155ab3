"""Trace context on its way into the bus and out of it.

Callers and mounted servers speak the formats that `OTEL_PROPAGATORS` names. A call always carries
W3C's fields, so that the bus's processes understand each other however each is set up.
"""

import re
from collections.abc import Mapping
from typing import Any

from opentelemetry import baggage, propagate, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.propagators.textmap import Getter, TextMapPropagator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from toolbus.telemetry import variables
from toolbus.telemetry.light_span import Ids, ids_in

_BAGGAGE = W3CBaggagePropagator()
W3C = CompositePropagator([TraceContextTextMapPropagator(), _BAGGAGE])
_EMPTY = Context()
[_BAGGAGE_KEY] = baggage.set_baggage("any", "", _EMPTY)
_USUAL_PARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-(0[0-3])")
_W3C_KEYS = ("traceparent", "tracestate", "baggage")
KEY_PATTERNS = (*_W3C_KEYS, "uberctx-.*", "ot-baggage-.*")
"""Of a caller's `_meta`, what no tool is sent as it came: W3C's keys, and baggage in any format."""
_MAX_FIELD = 8192
_translates = set(variables.names(variables.PROPAGATORS)) not in (
    set(),
    {"tracecontext", "baggage"},
)


class _AnyCase(Getter[dict[str, str]]):
    def get(self, carrier: dict[str, str], key: str) -> list[str] | None:
        return [value] if (value := carrier.get(key.lower())) else None

    def keys(self, carrier: dict[str, str]) -> list[str]:
        return list(carrier)


def incoming(meta: Mapping[str, Any], headers: Mapping[str, str]) -> dict[str, str]:
    """The context of a request, as a call carries it. One in `_meta` wins over the headers."""
    if not _translates:
        source = meta if "traceparent" in meta else headers
        if source.keys().isdisjoint(_W3C_KEYS):
            return {}
        return {key: source[key] for key in _W3C_KEYS if _is_field(source.get(key))}
    for source in (meta, headers):
        fields = {key.lower(): value for key, value in source.items() if _is_field(value)}
        found = propagate.extract(fields, Context(), _AnyCase())
        if trace.get_current_span(found).get_span_context().is_valid:
            break
    return fields_of(found)


def read(carried: Mapping[str, str]) -> tuple[Context, Ids | None]:
    """The context that a call carries, and the ids of its span. The context may lack that span."""
    if not carried:
        return _EMPTY, None
    if len(carried) == 1 and (usual := _USUAL_PARENT.fullmatch(carried.get("traceparent", ""))):
        trace_id, span_id, flags = usual.groups()
        return _EMPTY, Ids(bytes.fromhex(trace_id), bytes.fromhex(span_id), int(flags), None, True)
    context = W3C.extract(carried, _EMPTY)
    return context, ids_in(context)


def written(context: Context, ids: Ids | None) -> dict[str, str]:
    """What a call carries: the baggage of `context`, under the span that has these ids."""
    fields = {}
    if ids is not None:
        fields["traceparent"] = f"00-{ids.trace.hex()}-{ids.span.hex()}-{ids.flags:02x}"
        if ids.state is not None:
            fields["tracestate"] = ids.state.to_header()
    if _BAGGAGE_KEY in context:
        _BAGGAGE.inject(fields, context)
    return fields


def outgoing(context: Context) -> dict[str, str]:
    """For a third party, and so without baggage, in which callers put users' and tenants' ids."""
    return fields_of(baggage.clear(context), propagate.get_global_textmap())


def passed_on(carried: dict[str, str]) -> dict[str, str]:
    """What is `outgoing` from a process that makes no spans."""
    if _translates:
        return outgoing(W3C.extract(carried, Context()))
    return {key: value for key, value in carried.items() if key != "baggage"}


def fields_of(context: Context, propagator: TextMapPropagator = W3C) -> dict[str, str]:
    fields: dict[str, str] = {}
    propagator.inject(fields, context)
    return fields


def _is_field(value: object) -> bool:
    return isinstance(value, str) and len(value) <= _MAX_FIELD
