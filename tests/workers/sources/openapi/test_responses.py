"""What a response becomes."""

import base64
import gzip
import itertools

import pytest

from tests.rig import text
from tests.rig.services.rest import Rest
from tests.rig.setups.apis import getting, having, posting
from toolbus.model.errors import PermissionDeniedError, RateLimitError, TransientError
from toolbus_workers.model.tool import UnusableResultError

BYTES = b"\x00\xff\xfe not text \x80"


@pytest.fixture
async def api(serve):
    return await serve(getting())


@pytest.mark.parametrize("value", [{"name": None, "n": 2**70 + 1}, [1, "é"], []])
async def test_json_is_both_data_and_text_and_no_schema_can_refuse_it(api, rest, value):
    rest.reply("/it", body=value)
    result = await api.call()
    assert result["structuredContent"] == value and len(result["content"]) == 1
    assert "outputSchema" not in api.tools["it"].listing


async def test_json_is_made_compact_and_its_numbers_stay_as_they_were(api, rest):
    rest.reply(
        "/it",
        body='\ufeff{\n "price": 0.10000000000000000001}',
        content_type="application/hal+json",
    )
    assert text(await api.call()) == '{"price":0.10000000000000000001}'


async def test_an_empty_answer_is_a_success(api, rest):
    rest.reply("/it", 204)
    assert await api.call() == {
        "content": [{"type": "text", "text": "HTTP 204 No Content"}],
        "isError": False,
    }


async def test_the_headers_that_lead_on_are_shown(api, rest):
    rest.reply(
        "/it",
        201,
        {"a": 1},
        location="/it/7",
        set_cookie="session=1",
        x_served_by="a",
        x_next_cursor="c",
    )
    assert (await api.call())["content"][1][
        "text"
    ] == "HTTP 201 Created\nlocation: /it/7\nx-next-cursor: c"


@pytest.mark.parametrize(
    ("media_type", "body", "said"),
    [
        ("text/csv; charset=ISO-8859-1", b"caf\xe9", "café"),
        ("application/xml", b"<a/>", "<a/>"),
        ("application/json", b"not JSON", "not JSON"),
        ("application/json", b"[" * 5000 + b"]" * 5000, "[" * 5000 + "]" * 5000),
    ],
    ids=["latin", "xml", "no json", "deep json"],
)
async def test_text_is_text(api, rest, media_type, body, said):
    rest.reply("/it", body=body, content_type=media_type)
    assert await api.call() == {"content": [{"type": "text", "text": said}], "isError": False}


@pytest.mark.parametrize(
    "media_type", ["image/png", "audio/wav", "application/pdf", "video/mp4", "text/plain"]
)
async def test_bytes_survive_exactly(api, rest, media_type):
    rest.reply("/it", body=BYTES, content_type=media_type)
    (block,) = (await api.call())["content"]
    kind = media_type.partition("/")[0]
    assert block["type"] == (kind if kind in ("image", "audio") else "resource")
    held = block.get("resource", block)
    assert base64.b64decode(held.get("data") or held["blob"]) == BYTES
    assert held["mimeType"] == media_type


@pytest.mark.parametrize("status", [400, 404, 409, 422])
async def test_a_refusal_is_an_answer_with_its_explanation(api, rest, status):
    rest.reply("/it", status, {"detail": "No such pet."})
    result = await api.call()
    assert result["isError"] and text(result).startswith(f"HTTP {status} ")
    assert "No such pet." in text(result)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        *((each, PermissionDeniedError) for each in (401, 403)),
        *((each, TransientError) for each in (408, 500, 502, 503)),
        (429, RateLimitError),
    ],
)
async def test_other_statuses_are_error_kinds(api, rest, status, error):
    rest.reply("/it", status)
    with pytest.raises(error, match=f"HTTP {status}"):
        await api.call()


@pytest.mark.parametrize(
    "reply",
    [
        {"body": itertools.repeat(b"x" * 4096)},
        {"body": gzip.compress(b"x" * 10**8), "content_encoding": "gzip"},
    ],
    ids=["endless", "compressed"],
)
async def test_an_answer_is_bounded(serve, rest, reply):
    api = await serve(getting(), maxResponse="1MB")
    rest.reply("/it", **reply)
    with pytest.raises(UnusableResultError, match="over the limit of 1 MiB"):
        await api.call()


async def test_an_endless_explanation_is_cut(api, rest):
    rest.reply("/it", 400, itertools.repeat(b"no " * 1000))
    assert text(await api.call()).endswith(" …")


async def test_a_redirect_within_the_origin_is_followed_with_the_same_request(serve, rest):
    api = await serve(posting(having()), headers={"X-Key": "secret-key"})
    rest.reply("/it", 307, location="/it/")
    assert not (await api.call({"body": {"a": 1}}))["isError"]
    assert (rest.last.target, rest.last.body, rest.last.headers["x-key"]) == (
        "/it/",
        b'{"a":1}',
        "secret-key",
    )


async def test_a_redirect_to_another_origin_is_only_reported(serve, rest):
    api = await serve(getting(), headers={"X-Key": "secret-key"})
    with Rest() as other:
        rest.reply("/it", 302, location=f"{other.url}/file")
        result = await api.call()
    assert result["isError"] and f"{other.url}/file" in text(result) and not other.seen


@pytest.mark.parametrize(("status", "is_error"), [(301, True), (302, True), (303, False)])
async def test_a_write_never_turns_into_a_read(serve, rest, status, is_error):
    api = await serve(posting(having()))
    rest.reply("/it", status, location="/it/7")
    result = await api.call({"body": {}})
    assert (result["isError"], len(rest.seen)) == (is_error, 1) and "/it/7" in text(result)
    assert ("may have taken effect" in text(result)) == (status == 302)


async def test_a_loop_of_redirects_ends(api, rest):
    for _ in range(20):
        rest.reply("/it", 302, location="/it")
    assert (await api.call())["isError"] and len(rest.seen) == 6


async def test_one_callers_cookie_is_not_sent_for_the_next(api, rest):
    rest.reply("/it", set_cookie="session=ada")
    await api.call()
    await api.call()
    assert "cookie" not in rest.last.headers
