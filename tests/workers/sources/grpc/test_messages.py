"""Arguments and results, as protobuf JSON."""

import base64
import math
import threading
import tomllib

import pytest
from google.protobuf import descriptor_pb2, json_format

from tests.rig.services.grpc_shop import new
from toolbus import ToolError
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_workers.model.adapting.adapted_tool import adapt
from toolbus_workers.model.tool import InvalidArgumentsError, UnusableResultError

URL = "type.googleapis.com/"


def packed(kind, **fields):
    return {"extras": [{"@type": URL + kind, **fields}]}


async def test_special_forms_agree_with_their_schemas(served, shop):
    order = {
        "price": {"cents": "9007199254740993"},
        "photo": "AP8=",
        "wait": "1.500s",
        "due": "2030-01-31T09:00:00Z",
        "notes": {"any": [None, "thing", {"at": True}]},
        "shelves": {"3": "top"},
        "weight": "NaN",
        "state": "SHIPPED",
    }
    assert order.items() <= (await served.data("Orders_Get", order)).items()
    got = shop.received[0].request
    assert (got.price.cents, got.photo, got.wait.nanos) == (2**53 + 1, b"\0\xff", 500_000_000)
    assert math.isnan(got.weight) and got.shelves[3] == "top"


async def test_defaults_are_shown_and_unset_fields_are_not(served):
    reply = await served.data("Orders_Get")
    assert (reply["allowed"], reply["state"]) == (False, "NEW")
    assert not {"count", "tableId", "filter"} & set(reply)


async def test_an_enum_value_without_a_name_fits_the_output_schema(served, shop):
    shop.acts["Get"] = lambda *_: new("shop.v1.Order", state=7)
    assert (await served.data("Orders_Get"))["state"] == 7


async def test_a_recursive_message_arrives_whole(served):
    nested = {"word": "innermost", "allOf": []}
    for _ in range(50):
        nested = {"word": "", "allOf": [nested]}
    assert (await served.data("Orders_Get", {"filter": nested}))["filter"] == nested


async def test_a_oneof_is_explained_and_takes_either_member(served):
    schema = served.tools["shop_Orders_Get"].listing["inputSchema"]
    assert not {"oneOf", "anyOf", "allOf"} & set(schema)
    assert "At most one of tableId, metricId" in schema["properties"]["tableId"]["description"]
    assert (await served.data("Orders_Get", {"tableId": "t"}))["tableId"] == "t"
    assert (await served.data("Orders_Get", {"metric_id": "m"}))["metricId"] == "m"


@pytest.mark.parametrize(
    ("method", "arguments", "said"),
    [
        ("Orders_Get", {"tableId": "t", "metric_id": "m"}, "only one of tableId and metric_id"),
        ("Orders_Get", {"orderId": "1", "order_id": "2"}, "only one of orderId and order_id"),
        ("Orders_Get", {"filter": {"all_of": [{"wrod": 1}]}}, "all_of.0.wrod is no field: choose"),
        ("Orders_Get", {"filter": {"all_of": [""]}}, "filter.all_of.0 must be an object"),
        ("Orders_Get", {"photo": "plain text!"}, "photo must be base64"),
        ("Orders_Get", {"count": 2**31}, "count"),
        ("Orders_Get", {"due": "tomorrow"}, "due"),
        ("Orders_Get", {"extras": [{"@type": 7}]}, "extras"),
        ("Orders_Get", {"extras": [{"@type": f"{URL}money.Price", "cent": 1}]}, "cent"),
        ("Orders_Get", packed("shop.v1.Order", photo="!!hi there"), "0.photo must be base64"),
        ("Orders_Get", packed("shop.v1.Order", orderId="a", order_id="b"), "only one of"),
        ("Orders_Get", packed("google.protobuf.BytesValue", value="!!hi there"), "base64"),
        ("Orders_Get", packed("google.protobuf.Duration", value="1s", x=1), "just @type and"),
        ("Orders_Get", packed("money.Price", cents="9007199254740993e0"), "digits alone"),
        ("Orders_Get", {"price": {"cents": "9007199254740993.0"}}, "cents must be an integer"),
        ("Orders_Get", {"price": {"cents": 9007199254740993.0}}, "cents must be an integer"),
        ("Orders_Get", {"shelves": {"1e0": "top"}}, "each key of shelves"),
        ("Orders_Get", {"notes": {"ids": [2**53 + 1]}}, "notes has an integer that would be"),
        ("Plain_Count", {"value": "9007199254740993.0"}, "value must be an integer"),
        ("Plain_Ping", {"loud": True}, "loud is no field: Empty has none"),
        ("Plain_Count", {"count": 1}, "count is no field: there is only value"),
    ],
)
async def test_wrong_arguments_are_refused(served, shop, method, arguments, said):
    with pytest.raises(InvalidArgumentsError, match=said):
        await served.call(method, arguments)
    assert not shop.received


async def test_a_required_field_is_said_to_be(serve, new_shop):
    served = await serve(new_shop(services=["old.Orders"]).url)
    schema = served.tools["shop_Orders_Place"].listing["inputSchema"]
    assert schema["properties"]["ticketId"]["description"] == "Required."
    with pytest.raises(InvalidArgumentsError, match="ticket_id"):
        await served.call("Orders_Place")


@pytest.mark.parametrize(
    ("method", "json"),
    [("Ping", {}), ("Count", {"value": "9007199254740993"}), ("Note", {"a": {"b": "c"}})],
)
async def test_a_well_known_type_can_be_the_request(served, method, json):
    assert await served.data(f"Plain_{method}", json) == json


async def test_an_any_is_looked_up_or_else_kept_as_bytes(served, shop):
    order, coupon = new("shop.v1.Order"), new("coupon.Coupon", code="HALF")
    coupon.more.type_url, coupon.more.value = f"{URL}no.Such", b"\xff\x01"
    order.extras.add().Pack(coupon)
    shop.acts["Get"] = lambda *_: order
    unknown = {"@type": f"{URL}no.Such", "value": base64.b64encode(b"\xff\x01").decode()}
    expected = [{"@type": f"{URL}coupon.Coupon", "code": "HALF", "more": unknown}]
    assert (await served.data("Orders_Get"))["extras"] == expected


async def test_reflection_that_hangs_does_not_cost_the_reply(served, shop):
    def hang(version, request, context):
        while context.is_active():
            shop.received[0].ended.wait(0.01)

    order = new("shop.v1.Order")
    order.extras.add().Pack(new("coupon.Coupon", code="HALF"))
    shop.acts["Get"], shop.on_reflection = lambda *_: order, hang
    [extra] = (await served.data("Orders_Get", seconds=3))["extras"]
    assert base64.b64decode(extra["value"]) == order.extras[0].value


async def test_an_any_in_the_arguments_is_looked_up(served, shop):
    extras = [{"@type": f"{URL}coupon.Coupon", "code": "HALF"}]
    assert (await served.data("Orders_Get", {"extras": extras}))["extras"] == extras
    with pytest.raises(ToolError, match=r"the type no\.Such is unknown"):
        await served.call("Orders_Get", {"extras": [{"@type": f"{URL}no.Such"}]})
    assert len(shop.received) == 1


async def test_a_reply_of_another_type_is_reported(served, shop):
    shop.acts["Get"] = lambda *_: b"\xff\xff\xff"
    with pytest.raises(UnusableResultError, match=r"is no valid shop\.v1\.Order"):
        await served.call("Orders_Get")


async def test_a_method_says_what_is_safe_and_what_is_secret(served):
    get, put, place = (
        served.definitions[f"shop_Orders_{each}"] for each in ("Get", "Put", "Place")
    )
    facts = [(e.is_read_only, e.policy.idempotent, e.policy.finishes_on_cancel) for e in (get, put)]
    assert facts == [(True, True, False), (False, True, True)]
    assert not (place.is_read_only or place.policy.idempotent)
    assert place.policy.sensitive == ("longDigits", "long_digits")


async def test_a_vast_message_is_described_in_part_and_sent_in_full(serve, shop):
    def grow(request, files):
        money = next(each for each in files if each.name == "money.proto")
        kind = descriptor_pb2.FieldDescriptorProto.TYPE_MESSAGE
        for number in range(300):
            link = {"type": kind, "type_name": f".money.M{number}"}
            for field in range(2, 32):
                money.message_type[-1].field.add(name=f"f{field}", number=field, **link)
            money.message_type.add(name=f"M{number}")
        return files

    shop.edit_files = grow
    served, price = await serve(shop.url), {}
    for _ in range(40):
        price = {"f2": price}
    assert "money.M39" not in served.tools["shop_Orders_Get"].listing["inputSchema"]["$defs"]
    assert (await served.data("Orders_Get", {"price": price}))["price"] == price | {"cents": "0"}


def threads_that_call(name, monkeypatch):
    threads, original = [], getattr(json_format, name)

    def noted(*args, **kwargs):
        threads.append(threading.current_thread())
        return original(*args, **kwargs)

    monkeypatch.setattr(json_format, name, noted)
    return threads


async def test_large_arguments_are_encoded_off_the_loop(served, shop, monkeypatch):
    threads, note = threads_that_call("ParseDict", monkeypatch), {"a": [1] * 20_000}
    assert await served.data("Plain_Note", note) == note
    assert threads and threading.current_thread() not in threads
    with pytest.raises(ToolError, match="wrod is no field"):
        await served.call("Orders_Place", {"notes": note, "wrod": 1})
    assert len(shop.received) == 1


def empty_filters(count):
    return new("shop.v1.Order", filter={"all_of": [{}] * count})


@pytest.mark.parametrize("is_packed", [False, True])
async def test_a_reply_whose_json_is_too_long_is_not_printed(serve, shop, monkeypatch, is_packed):
    served, order = await serve(shop.url, maxResponse=2**20), new("shop.v1.Order")
    order.extras.add().Pack(empty_filters(100_000))
    shop.acts["Get"] = lambda *_: order if is_packed else empty_filters(100_000)
    threads = threads_that_call("MessageToDict", monkeypatch)
    with pytest.raises(UnusableResultError, match="over the limit of 1 MiB"):
        await served.call("Orders_Get")
    assert not threads


async def test_the_limit_holds_for_the_json_as_it_is_printed(serve, shop):
    served = await serve(shop.url, maxResponse=2**20)
    shop.acts["Get"] = lambda *_: empty_filters(45_000)
    assert len((await served.data("Orders_Get"))["filter"]["allOf"]) == 45_000
    shop.acts["Get"] = lambda *_: new("shop.v1.Order", order_id="\0" * 200_000)
    with pytest.raises(UnusableResultError, match="over the limit of 1 MiB"):
        await served.call("Orders_Get")


async def test_a_short_reply_with_long_json_is_printed_off_the_loop(served, shop, monkeypatch):
    shop.acts["Get"] = lambda *_: empty_filters(5000)
    threads = threads_that_call("MessageToDict", monkeypatch)
    await served.call("Orders_Get")
    assert threads and threading.current_thread() not in threads


async def test_fields_of_a_newer_server_are_passed_over(served, shop):
    group, fixed = b"\xa3\x06\x3a\x01\xff\xa4\x06", b"\xad\x06\xff\xff\xff\xff"
    shop.acts["Get"] = lambda *_: group + fixed + b"\x0a\x01x"
    assert (await served.data("Orders_Get"))["orderId"] == "x"


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("due", "2027-03-01T10:00:00.5+01:00", "2027-03-01"),
        ("due", "2027-03-01T10:00:00Z", "2027-03-01T10:00:00"),
        ("due", '"2027-12-31T23:59:59Z"', '"2027-31-12T23:59:59Z"'),
        ("wait", '"-1.5s"', '"5m"'),
        ("price.cents", '"-9007199254740993"', '"abc"'),
        ("photo", '"AP8="', '"plain text!"'),
        ("count", "2147483647", "2147483648"),
    ],
)
async def test_a_wrong_fixed_value_is_found_at_load(served, name, good, bad):
    def fixing(value):
        sections = tomllib.loads(f"[tools.shop_Orders_Get]\nfixed.{name} = {value}")
        return adapt(served.tools["shop_Orders_Get"], Config(sections=sections).policies())

    fixing(good).bind({})
    with pytest.raises(SetupError, match="does not fit"):
        fixing(bad)
