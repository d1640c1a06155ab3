"""Errors, limits and streams."""

import asyncio
import itertools
import json

import pytest
from google.rpc.error_details_pb2 import BadRequest, ErrorInfo, RetryInfo

from tests.rig import text, wait_for
from tests.rig.services.grpc_shop import abort, failing, new
from toolbus import PermissionDeniedError, RateLimitError, TransientError
from toolbus_workers.model.evidence import evidence_of
from toolbus_workers.model.tool import UnusableResultError

IN_7_SECONDS = RetryInfo(retry_delay={"seconds": 7})


def events(count):
    return (new("shop.v1.Event", text=str(number)) for number in range(count))


async def test_an_error_has_its_code_message_and_details(served, shop):
    violation = {"field": "count", "description": "must be even"}
    details = BadRequest(field_violations=[violation]), new("coupon.Coupon", code="X" * 20_000)
    shop.acts["Place"] = failing("INVALID_ARGUMENT", "bad order", *details)
    result = await served.call("Orders_Place")
    error = json.loads(text(result))
    assert result["isError"] and "structuredContent" not in result
    assert (error["code"], error["message"]) == ("INVALID_ARGUMENT", "bad order")
    assert violation.items() <= error["details"][0]["fieldViolations"][0].items()
    assert error["details"][1]["code"] == "X" * 20_000


@pytest.mark.parametrize(
    "code",
    ["NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION", "OUT_OF_RANGE", "ABORTED"],
)
async def test_a_status_about_the_input_is_an_answer(served, shop, code):
    shop.acts["Place"] = failing(code, "no")
    assert json.loads(text(await served.call("Orders_Place"))) == {"code": code, "message": "no"}


@pytest.mark.parametrize("code", ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "INTERNAL", "UNKNOWN"])
async def test_no_fault_proves_that_a_write_did_not_run(served, shop, code):
    shop.acts["Place"] = failing(code, "failed to connect to all addresses")
    with pytest.raises(TransientError, match=code) as caught:
        await served.call("Orders_Place")
    assert not caught.value.changed_nothing and len(shop.received) == 1


async def test_only_operators_get_the_details_of_a_fault(served, shop):
    shop.acts["Get"] = failing("INTERNAL", "broke", ErrorInfo(reason="NO_LEDGER"))
    with pytest.raises(TransientError) as caught:
        await served.call("Orders_Get")
    assert "NO_LEDGER" in evidence_of(caught.value).message and "NO_LEDGER" not in str(caught.value)


async def test_an_exhausted_server_says_how_long_to_pause(served, shop):
    shop.acts["Get"] = shop.acts["Place"] = failing("RESOURCE_EXHAUSTED", "quota", IN_7_SECONDS)
    with pytest.raises(RateLimitError) as caught:
        await served.call("Orders_Get")
    with pytest.raises(TransientError):
        await served.call("Orders_Place")
    assert (caught.value.retry_after, served.attempt.pauses) == (7, [7])


async def test_credentials_that_a_server_quotes_are_hidden(serve, shop):
    served = await serve(shop.url, headers={"X-Api-Key": "hunter2"})
    shop.acts["Get"] = failing("PERMISSION_DENIED", "not for hunter2")
    with pytest.raises(PermissionDeniedError, match=r"not for \*\*\*$"):
        await served.call("Orders_Get")
    shop.acts["Get"] = failing("NOT_FOUND", "hunter2", ErrorInfo(metadata={"key": "hunter2"}))
    assert text(await served.call("Orders_Get")).count("***") == 2


async def test_a_reply_can_be_larger_than_grpc_allows_by_default(served, shop):
    shop.acts["Get"] = lambda *_: new("shop.v1.Order", order_id="x" * 8_000_000)
    assert len((await served.data("Orders_Get"))["orderId"]) == 8_000_000


@pytest.mark.parametrize("size", [2**21, 2**25])
async def test_a_reply_over_the_limit_is_no_rate_limit(serve, shop, size):
    served = await serve(shop.url, maxResponse=2**20)
    shop.acts["Place"] = lambda *_: new("shop.v1.Order", order_id="x" * size)
    with pytest.raises(UnusableResultError, match="over the limit of 1 MiB"):
        await served.call("Orders_Place")
    assert not served.attempt.pauses


async def test_a_request_that_the_server_finds_too_large_is_an_answer(served):
    result = await served.call("Orders_Place", {"orderId": "x" * 5_000_000})
    assert result["isError"] and "larger than max" in text(result)


async def test_a_reply_that_the_server_cannot_send_has_still_run(serve, new_shop):
    shop = new_shop(options=[("grpc.max_send_message_length", 100_000)])
    with pytest.raises(UnusableResultError, match="too large for its server to send"):
        await (await serve(shop.url)).call("Orders_Place", {"orderId": "x" * 200_000})


@pytest.mark.parametrize("method", ["Get", "Put", "Place", "Watch"])
async def test_the_deadline_and_a_cancellation_reach_the_server(served, shop, method):
    shop.acts[method] = lambda request, context: context.ended.wait() and abort(context, "ABORTED")
    call = asyncio.create_task(served.call(f"Orders_{method}", seconds=60))
    [received] = await wait_for(lambda: shop.received)
    assert received.seconds_left < 100 and not received.ended.is_set()
    call.cancel()
    await wait_for(received.ended.is_set)


@pytest.mark.parametrize("count", [0, 3, 1000])
async def test_a_stream_gives_progress_and_a_list(served, shop, count):
    shop.acts["Watch"] = lambda *_: events(count)
    messages = [{"text": str(number)} for number in range(count)]
    assert await served.data("Orders_Watch") == {"messages": messages, "complete": True}
    assert served.attempt.reports == list(range(1, count + 1))


@pytest.mark.parametrize(
    ("size", "kept", "said"), [(1, 1000, "at most 1000"), (300_000, 3, "the limit of 1 MiB")]
)
async def test_an_endless_stream_is_cut(serve, shop, size, kept, said):
    shop.acts["Watch"] = lambda *_: itertools.repeat(new("shop.v1.Event", text="x" * size))
    result = await (await serve(shop.url, maxResponse=2**20)).data("Orders_Watch")
    assert (len(result["messages"]), result["complete"]) == (kept, False) and said in result["cut"]
    await wait_for(shop.received[0].ended.is_set)


async def test_a_stream_that_never_closes_gives_what_arrived(served, shop):
    def stall(request, context):
        yield from events(int(request.text))
        context.ended.wait()

    shop.acts["Watch"] = shop.acts["Migrate"] = stall
    result = await served.data("Orders_Watch", {"text": "2"}, seconds=3)
    assert len(result["messages"]) == 2 and "still open after" in result["cut"]
    result = await served.call("Orders_Migrate", {"text": "2"}, seconds=2)
    assert result["isError"] and len(result["structuredContent"]["messages"]) == 2
    with pytest.raises(TimeoutError):
        await served.call("Orders_Migrate", {"text": "0"}, seconds=1)


@pytest.mark.parametrize(("count", "size", "kept"), [(3000, 1, 1000), (9, 300_000, 2)])
async def test_a_write_is_read_to_its_end_and_keeps_its_last_message(
    serve, shop, count, size, kept
):
    texts = [*["x" * size] * count, "done" + "!" * size]
    shop.acts["Migrate"] = lambda *_: (new("shop.v1.Event", text=each) for each in texts)
    result = await (await serve(shop.url, maxResponse=2**20)).call("Orders_Migrate")
    data = result["structuredContent"]
    assert data["complete"] and not result["isError"] and data["last"] == {"text": texts[-1]}
    assert (len(data["messages"]), data["leftOut"]) == (kept, count - kept)


async def test_a_write_goes_on_after_a_message_that_cannot_be_read(served, shop):
    shop.acts["Migrate"] = lambda *_: iter([b"\xff\xff", *events(2)])
    expected = {"complete": True, "messages": [], "leftOut": 2, "last": {"text": "1"}}
    assert await served.data("Orders_Migrate") == expected


@pytest.mark.parametrize("code", ["FAILED_PRECONDITION", "PERMISSION_DENIED"])
async def test_a_stream_that_is_refused_midway_keeps_what_arrived(served, shop, code):
    def fail(request, context):
        yield from events(2)
        abort(context, code, "no")

    shop.acts["Migrate"] = fail
    result = await served.call("Orders_Migrate")
    data = result["structuredContent"]
    assert result["isError"] and (len(data["messages"]), data["error"]["code"]) == (2, code)
    assert "outcome is unknown" in data["cut"]


async def test_a_write_that_breaks_says_how_far_it_came(served, shop):
    def fail(request, context):
        yield from events(2)
        abort(context, "RESOURCE_EXHAUSTED", "quota", IN_7_SECONDS)

    shop.acts["Migrate"] = fail
    with pytest.raises(TransientError, match=r'after 2 of its messages.*"text":"1"') as caught:
        await served.call("Orders_Migrate")
    assert not caught.value.changed_nothing and served.attempt.pauses == [7]
