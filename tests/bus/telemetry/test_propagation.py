"""Each format of trace context, into the bus and out of it, with the real propagators."""

import pytest
from opentelemetry import propagate
from opentelemetry.propagators.composite import CompositePropagator

from toolbus.telemetry import propagation, variables

TRACE, SPAN = "5759e988bd862e3fe1be46a994272793", "53995c3f42cd8ad8"
W3C = {"traceparent": f"00-{TRACE}-{SPAN}-01"}
FORMATS = {
    "tracecontext": W3C,
    "b3": {"b3": f"{TRACE}-{SPAN}-1"},
    "b3multi": {"x-b3-traceid": TRACE, "x-b3-spanid": SPAN, "x-b3-sampled": "1"},
    "jaeger": {"uber-trace-id": f"{TRACE}:{SPAN}:{'0' * 16}:03"},
    "xray": {"X-Amzn-Trace-Id": f"Root=1-{TRACE[:8]}-{TRACE[8:]};Parent={SPAN};Sampled=1"},
}


@pytest.fixture
def choose(monkeypatch):
    before = propagate.get_global_textmap()
    monkeypatch.setattr(propagation, "_translates", True)
    yield lambda *names: propagate.set_global_textmap(
        CompositePropagator([variables.plugin("propagator", name).load()() for name in names])
    )
    propagate.set_global_textmap(before)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_travels_as_w3c_and_leaves_as_it_came(choose, name):
    choose(name)
    fields = FORMATS[name]
    headers = {key.lower(): value for key, value in fields.items()}
    assert propagation.incoming({}, headers) == propagation.incoming(fields, {}) == W3C
    assert propagation.passed_on(W3C) == fields


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("value", [7, None, ["a"], "", "-:-:;=", "a" * 10_000])
def test_a_malformed_field_is_no_context(choose, name, value):
    choose(name)
    assert propagation.incoming(dict.fromkeys(FORMATS[name], value), {}) == {}


def test_meta_wins_over_the_headers(choose):
    choose("tracecontext", "b3")
    assert propagation.incoming(W3C, {"b3": f"{'1' * 32}-{SPAN}-1"}) == W3C


def test_a_format_that_is_not_chosen_is_neither_read_nor_sent(choose):
    choose("b3")
    assert propagation.incoming({}, W3C | {"baggage": "user=ada"}) == {}
    choose()
    assert propagation.incoming(W3C, W3C) == propagation.passed_on(W3C) == {}


def test_baggage_enters_in_any_format_and_leaves_in_none(choose):
    choose("jaeger", "baggage")
    carried = propagation.incoming({}, FORMATS["jaeger"] | {"uberctx-user": "ada"})
    assert carried == W3C | {"baggage": "user=ada"}
    assert propagation.passed_on(carried) == FORMATS["jaeger"]
