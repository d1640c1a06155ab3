"""Errors of real HTTP and gRPC clients, met at real services, count for what they are."""

import ssl

import httpx
import pytest

from tests.fixtures.service_clients import ask
from tests.rig import error_kind, expect_traceback, info, text
from tests.rig.services.faulty import FaultyServices
from toolbus_workers.runtime.failures import Rejection, classify, passing_fault

HTTP = ["httpx", "httpx2", "requests", "urllib", "aiohttp", "sdk"]
CONFIG = """
[tools."*"]
backoff = "10ms"
retries = 2
max_wait = "3s"
breaker_failures = 0
[tools."*_backed"]
fallback = ["spare"]
[tools."*_paused"]
retries = 0
"""


@pytest.fixture(scope="module")
def services():
    with FaultyServices() as services:
        yield services


async def raised(services, client, act):
    with pytest.raises(Exception) as caught:
        await ask(client, services.url(client, act))
    return caught.value


def meaning(error):
    fault = passing_fault(error)
    return fault and (fault.meaning.kind, fault.meaning.retry_after)


@pytest.mark.parametrize("client", [*HTTP, "urllib3"])
@pytest.mark.parametrize(
    ("act", "kind"),
    [
        ("refused", "transient"),
        ("dropped", "transient"),
        ("cut", "transient"),
        ("slow", "timeout"),
        ("429", "rate_limit"),
        ("500", "transient"),
        ("503", "transient"),
    ],
)
async def test_an_http_clients_fault_has_its_kind(services, client, act, kind):
    assert meaning(await raised(services, client, act)) == (kind, None)


@pytest.mark.parametrize("client", HTTP)
@pytest.mark.parametrize(
    ("act", "seconds"), [("429/7", 7), ("503/7", 7), ("503/tomorrow", 900), ("429/soon", None)]
)
async def test_retry_after_is_read_and_bounded(services, client, act, seconds):
    assert meaning(await raised(services, client, act)) == ("rate_limit", seconds)


@pytest.mark.parametrize("client", ["grpc", "grpc.aio"])
@pytest.mark.parametrize(
    ("act", "kind"),
    [
        ("refused", "transient"),
        ("UNAVAILABLE", "transient"),
        ("slow", "timeout"),
        ("RESOURCE_EXHAUSTED", "rate_limit"),
    ],
)
async def test_a_grpc_clients_fault_has_its_kind(services, client, act, kind):
    assert meaning(await raised(services, client, act)) == (kind, None)


@pytest.mark.parametrize(
    ("client", "act"),
    [*((each, "404") for each in HTTP), ("grpc", "INVALID_ARGUMENT"), ("grpc.aio", "large")],
)
async def test_a_refused_value_is_no_passing_fault(services, client, act):
    error = await raised(services, client, act)
    assert meaning(error) is None and classify(error, {}) is Rejection


async def test_a_fault_that_the_tool_got_over_does_not_explain_what_followed(services):
    for later in (await raised(services, "requests", "404"), KeyError("a bug")):
        later.__context__ = await raised(services, "requests", "refused")
        assert meaning(later) is None


async def test_a_fault_counts_inside_a_task_group(services):
    group = ExceptionGroup("tasks", [await raised(services, "aiohttp", "429/7")])
    assert meaning(group) == ("rate_limit", 7)


def test_a_certificate_that_is_not_trusted_does_not_pass():
    error = httpx.ConnectError("CERTIFICATE_VERIFY_FAILED")
    error.__cause__ = ssl.SSLCertVerificationError()
    assert meaning(error) is None


def test_an_exception_whose_attributes_raise_is_just_an_exception():
    class OddError(Exception):
        status = property(lambda _: 1 / 0)

    assert meaning(OddError()) is None


@pytest.fixture(scope="module")
async def call(module_rig, services):
    module_rig.config(CONFIG)
    worker = module_rig.worker("service_clients.py")
    bridge = await module_rig.bridge().offers("read", "spare")

    async def call(tool, client, act):
        result = await bridge.call(tool, {"client": client, "url": services.url(client, act)})
        assert "hush" not in str(result) and "127.0.0.1" not in str(result)
        assert "in-a-header" not in worker.log
        return result

    return call


@pytest.mark.parametrize(
    ("client", "act", "kind"),
    [
        ("requests", "refused", "transient"),
        ("sdk", "slow", "timeout"),
        ("aiohttp", "429/0", "rate_limit"),
        ("grpc.aio", "UNAVAILABLE", "transient"),
    ],
)
async def test_only_an_idempotent_tool_is_retried_and_falls_back(call, client, act, kind):
    result = await call("read", client, act)
    assert (error_kind(result), info(result)["attempts"]) == (kind, 3)
    assert text(await call("read_backed", client, act)) == "spare"
    for tool in ("write", "write_backed"):
        result = await call(tool, client, act)
        assert (error_kind(result), info(result)["attempts"]) == ("outcome_unknown", 1)


@pytest.mark.parametrize(("tool", "kind"), [("read", "rate_limit"), ("write", "outcome_unknown")])
async def test_retry_after_holds_back_the_next_calls(call, tool, kind):
    result = await call(f"{tool}_paused", "httpx", "503/120")
    assert info(result)["error"] == {"kind": kind, "retry_after": 120}
    result = await call(f"{tool}_paused", "httpx", "200")
    assert (error_kind(result), info(result)["attempts"]) == ("rate_limit", 0)


async def test_the_model_is_told_a_status_that_is_no_passing_fault(call):
    expect_traceback("httpx.HTTPStatusError: ...")
    result = await call("read", "httpx", "404")
    assert error_kind(result) == "failed" and "got HTTP 404" in text(result)
