"""How arguments reach the wire."""

import base64
import json
import uuid
from email.parser import BytesParser
from urllib.parse import parse_qsl, unquote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.rig.calls import new_call
from tests.rig.setups.apis import (
    INTEGER,
    STRING,
    body,
    document,
    getting,
    having,
    operation,
    parameter,
    posting,
)
from toolbus_workers.model.tool import InvalidArgumentsError

ANY, FILE = {}, {"type": "string", "format": "binary"}
PNG = b"\x89PNG\r\n\x00\xff"
PNG64 = base64.b64encode(PNG).decode()


async def test_an_operation_has_its_paths_parameters_unless_it_redeclares_them(serve, rest):
    shared = [{"$ref": "#/components/parameters/Id"}, parameter("limit"), parameter("v", "header")]
    it = operation("it", parameter("limit", schema=INTEGER), parameter("v"))
    components = {"parameters": {"Id": parameter("id", "path")}}
    paths = {"/pets/{id}": {"parameters": shared, "get": it}}
    api = await serve(document(paths, components=components))
    assert api.schema()["properties"] == {
        "id": STRING,
        "limit": INTEGER,
        "v": STRING,
        "v_query": STRING,
    }
    await api.call({"id": "7", "limit": 5, "v": "a", "v_query": "b"})
    assert (rest.last.target, rest.last.headers["v"]) == ("/pets/7?limit=5&v=b", "a")


async def test_one_name_in_the_path_and_the_body_is_two_arguments(serve, rest):
    given = parameter("id", "path"), parameter("body")
    it = operation("it", *given, requestBody=body(having(id=STRING)))
    api = await serve(document({"/users/{id}": {"put": it}}))
    await api.call({"id": "old", "body": {"id": "new"}, "body_query": "q"})
    assert (rest.last.target, rest.last.body) == ("/users/old?body=q", b'{"id":"new"}')


@pytest.mark.parametrize(
    ("value", "segment"),
    [
        ("a/b?x#y", "a%2Fb%3Fx%23y"),
        ("%2e%2e", "%252e%252e"),
        ("é @", "%C3%A9%20%40"),
        ("a..b", "a..b"),
    ],
)
async def test_a_path_value_is_one_segment(serve, rest, value, segment):
    api = await serve(getting(parameter("id", "path"), path="/files/{id}/size"))
    await api.call({"id": value})
    assert rest.last.target == f"/files/{segment}/size"


@pytest.mark.parametrize(
    "value", ["..", ".", "", None, "../admin", "a/../../b", "..\\b", "..;x", []]
)
async def test_a_path_value_that_would_leave_its_segment_is_refused(serve, value):
    api = await serve(getting(parameter("id", "path", ANY), path="/files/{id}"))
    assert not api.takes({})
    with pytest.raises(InvalidArgumentsError, match=r"^id"):
        api.tools["it"].bind({"arguments": {"id": value}})


async def test_any_text_stays_in_its_place(serve):
    places = [parameter(each, each) for each in ("path", "query", "header", "cookie")]
    api = await serve(getting(*places, path="/a/{path}/b"))
    template = api.tools["it"]._template

    @settings(derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(st.text("/\\.?#%&=;:@ \r\n\0+aé{}", min_size=1, max_size=8), st.sampled_from(places))
    def check(value, place):
        try:
            request = template.filled({"path": "x", place["in"]: value})
        except InvalidArgumentsError:
            assert place["in"] in ("path", "header") and set(value) & set(".\r\n\0")
            return
        path, _, query = request.url.raw_path.decode().partition("?")
        _, a, segment, b = path.split("/")
        assert (request.url.host, a, b) == ("127.0.0.1", "a", "b")
        arrived = {
            "path": [unquote(segment)],
            "query": [each for _, each in parse_qsl(query)],
            "header": list(request.headers.values()),
            "cookie": [unquote(each) for _, each in request.cookies if ";" not in each],
        }
        assert arrived[place["in"]] == [value.strip(" ") if place["in"] == "header" else value]

    check()


@pytest.mark.parametrize(
    ("style", "value", "query"),
    [
        ({}, [1, 2], "v=1&v=2"),
        ({}, {"eq": "x", "n": 1.0}, "eq=x&n=1"),
        ({}, "a&b=c d+", "v=a%26b%3Dc%20d%2B"),
        ({}, False, "v=false"),
        ({"explode": False}, [1, "a,b"], "v=1,a%2Cb"),
        ({"explode": False}, {"eq": "x"}, "v=eq,x"),
        ({"style": "pipeDelimited"}, [1, 2], "v=1%7C2"),
        ({"style": "spaceDelimited"}, [1, 2], "v=1%202"),
        ({"style": "deepObject", "explode": True}, {"eq": "x"}, "v%5Beq%5D=x"),
        ({"style": "deepObject"}, {"a": [{"b": True}]}, "v%5Ba%5D%5B0%5D%5Bb%5D=true"),
        ({"content": {"application/json": {}}}, {"a": "b"}, "v=%7B%22a%22%3A%22b%22%7D"),
    ],
)
async def test_a_query_is_spelled_in_its_style(serve, rest, style, value, query):
    await (await serve(getting(parameter("v", schema=ANY, **style)))).call({"v": value})
    assert rest.last.target == f"/it?{query}"


@pytest.mark.parametrize(
    ("style", "value", "segment"),
    [
        ({}, ["a", "b"], "a,b"),
        ({}, True, "true"),
        ({"explode": True}, {"r": 1, "g": 2}, "r=1,g=2"),
        ({"style": "label"}, ["a", "b"], ".a,b"),
        ({"style": "label", "explode": True}, ["a", "b"], ".a.b"),
        ({"style": "matrix"}, {"r": 1}, ";v=r,1"),
        ({"style": "matrix", "explode": True}, ["a", "b"], ";v=a;v=b"),
        ({"style": "matrix", "explode": True}, {"r": 1, "g": 2}, ";r=1;g=2"),
    ],
)
async def test_a_path_is_spelled_in_its_style(serve, rest, style, value, segment):
    api = await serve(getting(parameter("v", "path", ANY, **style), path="/it/{v}"))
    await api.call({"v": value})
    assert rest.last.target == f"/it/{segment}"


@pytest.mark.parametrize(("value", "spelled"), [(["a", "b"], "a,b"), (True, "true"), (2.0, "2")])
async def test_headers_and_cookies_have_no_python_in_them(serve, rest, value, spelled):
    given = parameter("X-V", "header", ANY), parameter("c", "cookie", ANY, explode=False)
    await (await serve(getting(*given))).call({"X-V": value, "c": value})
    assert (rest.last.headers["x-v"], rest.last.headers["cookie"]) == (spelled, f"c={spelled}")


async def test_a_value_cannot_add_a_header(serve):
    api = await serve(getting(parameter("X-V", "header")))
    with pytest.raises(InvalidArgumentsError, match="X-V: a header cannot have a line break"):
        await api.call({"X-V": "a\r\nX-Admin: yes"})


async def test_headers_that_steer_a_request_are_no_arguments(serve):
    names = ("Host", "Content-Length", "X-HTTP-Method-Override", "X-Forwarded-Host", "X-Own")
    api = await serve(getting(*(parameter(each, "header") for each in names)))
    assert list(api.schema()["properties"]) == ["X-Own"]


FREE = {"type": "object"}
TAKEN = ["tenant", "Tenant", "tenant[]", "scope[org]", "limit", "other", "_method"]


@pytest.mark.parametrize("name", TAKEN)
async def test_a_spread_object_cannot_stand_in_for_another_parameter(serve, rest, name):
    page, scope = (
        parameter("page", schema=having(limit=INTEGER)),
        parameter("scope", schema=FREE, style="deepObject"),
    )
    api = await serve(
        getting(
            parameter("filter", schema=FREE),
            parameter("tenant"),
            page,
            scope,
            parameter("page[size]"),
        )
    )
    with pytest.raises(InvalidArgumentsError, match="is taken"):
        await api.call({"filter": {name: "evil"}, "page": {"other": 1}})
    await api.call({"filter": {"a": 1}, "page": {"limit": 2}, "scope": {"b": 3}, "page[size]": "4"})
    assert unquote(rest.last.target) == "/it?a=1&limit=2&scope[b]=3&page[size]=4"


@pytest.mark.parametrize("media_type", ["application/x-www-form-urlencoded", "multipart/form-data"])
@pytest.mark.parametrize(
    "fields",
    [{"meta": {"tenant": "evil"}}, {"scope[org]": "evil"}, {"scope": {"a][b": 1}}, "tenant=evil"],
)
async def test_no_field_of_a_form_can_stand_in_for_another(serve, media_type, fields):
    schema = {"properties": {"tenant": STRING, "meta": FREE, "scope": FREE}}
    encoding = {"meta": {"explode": True}, "scope": {"style": "deepObject"}}
    api = await serve(posting(schema, media_type=media_type, encoding=encoding))
    with pytest.raises(InvalidArgumentsError):
        await api.call({"body": fields})
    assert not (await api.call({"body": {"free[a]": 1, "free[b]": 2, "meta": {"c": 3}}}))["isError"]


@pytest.mark.parametrize("value", [{"k" * 2000: [1]}, {"k": [1] * 20_000}])
async def test_a_small_argument_cannot_make_a_huge_request(serve, value):
    form, encoding = "application/x-www-form-urlencoded", {"v": {"style": "deepObject"}}
    api = await serve(posting(FREE, media_type=form, encoding=encoding))
    with pytest.raises(InvalidArgumentsError, match="over 10,000 fields, or a name of over 1,000"):
        await api.call({"body": {"v": value}})


@pytest.mark.parametrize("arguments", [{}, {"all": None}])
async def test_nothing_is_invented_for_what_is_left_out(serve, rest, arguments):
    flag = {"type": "boolean", "default": True, "nullable": True}
    await (await serve(getting(parameter("all", schema=flag)))).call(arguments)
    assert (rest.last.target, rest.last.body) == ("/it", b"")


async def test_a_misspelt_argument_is_refused(serve):
    assert not (await serve(getting(parameter("dry_run")))).takes({"dryrun": "yes"})


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("/it/{id}#shared", "/it/7"),
        ("/it?beta=true&id={id}", "/it?beta=true&id=7"),
        ("é/{id}.json", "/%C3%A9/7.json"),
    ],
)
async def test_an_odd_path_with_an_undeclared_variable_works(serve, rest, path, target):
    await (await serve(getting(path=path))).call({"id": 7})
    assert rest.last.target == target


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "array", "items": INTEGER}, [1, 2**70]),
        (
            {"type": "object", "properties": {}, "additionalProperties": STRING},
            {"a b": "é", "body": "x"},
        ),
        (STRING, "text"),
    ],
)
async def test_a_body_without_named_fields_goes_whole(serve, rest, schema, value):
    await (await serve(posting(schema))).call({"body": value})
    assert json.loads(rest.last.body) == value
    assert rest.last.headers["content-type"] == "application/json"


async def test_a_form_is_encoded_as_one(serve, rest):
    form, encoding = "application/x-www-form-urlencoded", {"meta": {"style": "deepObject"}}
    api = await serve(posting(having(), media_type=form, encoding=encoding))
    await api.call(
        {"body": {"to": "a&b", "ids": [1, 2], "on": True, "meta": {"k": "v"}, "o": {"a": 1}}}
    )
    assert rest.last.headers["content-type"] == form
    assert parse_qsl(rest.last.body.decode()) == [
        *(("to", "a&b"), ("ids", "1"), ("ids", "2"), ("on", "true")),
        *(("meta[k]", "v"), ("o", '{"a":1}')),
    ]


def parts(seen):
    head = f"Content-Type: {seen.headers['content-type']}\r\n\r\n".encode()
    return [
        (
            e.get_param("name", header="content-disposition"),
            e.get_filename(),
            e["content-type"],
            e.get_payload(decode=True),
        )
        for e in BytesParser().parsebytes(head + seen.body).get_payload()
    ]


@pytest.mark.parametrize("file", [FILE, {"type": "string", "contentMediaType": "image/png"}])
async def test_a_multipart_body_has_raw_files_after_its_fields(serve, rest, file):
    schema = having(photo=file, more={"type": "array", "items": file}, about=having(), n=INTEGER)
    api = await serve(posting(schema, media_type="multipart/form-data"))
    named = f"data:image/png;name=a%22b.png;base64,{PNG64}"
    await api.call({"body": {"photo": PNG64, "more": [named], "about": {"a": 1}, "n": 5}})
    assert parts(rest.last) == [
        ("about", None, "application/json", b'{"a":1}'),
        ("n", None, None, b"5"),
        ("photo", "photo", "application/octet-stream", PNG),
        ("more", "a%22b.png", "image/png", PNG),
    ]


@pytest.mark.parametrize(
    ("declared", "schema", "value", "media_type", "sent"),
    [
        ("application/octet-stream", FILE, PNG64, "application/octet-stream", PNG),
        ("image/*", None, f"data:image/png;base64,{PNG64}", "image/png", PNG),
        ("text/csv", STRING, "a,é", "text/csv", "a,é".encode()),
        ("application/xml", having(a=STRING), "<a/>", "application/xml", b"<a/>"),
        (
            "application/merge-patch+json",
            having(),
            {"a": None},
            "application/merge-patch+json",
            b'{"a":null}',
        ),
        ("*/*", having(), {"a": 1}, "application/json", b'{"a":1}'),
    ],
)
async def test_a_body_has_its_declared_type(serve, rest, declared, schema, value, media_type, sent):
    await (await serve(posting(schema, media_type=declared))).call({"body": value})
    assert (rest.last.headers["content-type"], rest.last.body) == (media_type, sent)


@pytest.mark.parametrize(
    "words", ["Dear Sir, no.", "hello world", "helloworld", "/data/reports/q1", "a.png"]
)
async def test_words_are_not_taken_for_base64(serve, words):
    api = await serve(posting(FILE, media_type="application/pdf"))
    with pytest.raises(InvalidArgumentsError, match="body: a file must be base64"):
        await api.call({"body": words})


@pytest.mark.parametrize(
    ("given", "media_type", "sent"),
    [
        ("data:text/plain,hello world%21", "text/plain", b"hello world!"),
        ("/9j/4AAQ\nSkY=", "application/octet-stream", b"\xff\xd8\xff\xe0\x00\x10JF"),
        ("_-8", "application/octet-stream", b"\xff\xef"),
        ("data:;name=a.PDF;base64,AA==", "application/pdf", b"\0"),
        ("data:;name=data:a/b%0AX%2C;base64,AA==", "application/octet-stream", b"\0"),
    ],
)
async def test_each_way_to_give_a_file(serve, rest, given, media_type, sent):
    await (await serve(posting(FILE, media_type="*/*"))).call({"body": given})
    assert (rest.last.headers["content-type"], rest.last.body) == (media_type, sent)


async def test_a_field_without_a_type_is_a_file_if_its_encoding_or_value_says_so(serve, rest):
    schema = having(photo={}, more={"type": "array", "items": {}}, note={})
    encoding = {"photo": {"contentType": "image/png"}}
    api = await serve(
        posting(schema, version="3.1.0", media_type="multipart/form-data", encoding=encoding)
    )
    await api.call({"body": {"photo": PNG64, "more": ["data:,Hi"], "note": PNG64}})
    assert [each[3] for each in parts(rest.last)] == [PNG64.encode(), PNG, b"Hi"]


async def test_only_bytes_are_asked_for_in_base64(serve, rest):
    markdown = STRING | {"contentMediaType": "text/markdown", "maxLength": 50}
    assert (await serve(posting(having(a=markdown)))).schema()["properties"]["body"] == having(
        a=markdown
    )
    api = await serve(posting(STRING | {"format": "base64"}, media_type="image/png"))
    await api.call({"body": PNG64})
    assert rest.last.body == PNG64.encode()


async def test_the_entrys_content_type_does_not_mislabel_a_form(serve, rest):
    form = "application/x-www-form-urlencoded"
    api = await serve(
        posting(having(), media_type=form), headers={"Content-Type": "application/json"}
    )
    await api.call({"body": {"a": 1}})
    assert rest.last.headers["content-type"] == form


async def test_swagger_keeps_its_base_path_and_its_own_defaults(serve, rest):
    ids = {"in": "query", "type": "array", "items": INTEGER}
    request = {"name": "request", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}
    lists = ids | {"name": "a"}, ids | {"name": "b", "collectionFormat": "multi"}
    upload = {"name": "photo", "in": "formData", "type": "file", "required": True}
    paths = {
        "/pets": {"post": operation("it", request, *lists), "put": operation("upload", upload)}
    }
    swagger = {"swagger": 2.0, "host": "127.0.0.1:9", "basePath": "/v1", "paths": paths}
    api = await serve(swagger | {"definitions": {"Pet": having(["name"], name=STRING)}})
    await api.call({"body": {"name": "Rex"}, "a": [1, 2], "b": [3, 4]})
    assert (rest.last.target, rest.last.body) == ("/v1/pets?a=1,2&b=3&b=4", b'{"name":"Rex"}')
    assert not api.takes({"body": {}})
    await api.call({"body": {"photo": PNG64}}, "upload")
    assert parts(rest.last)[0][3] == PNG


async def test_an_idempotency_key_is_each_callers_own(serve, rest):
    api = await serve(getting(parameter("Idempotency-Key", "header", required=True)))
    assert api.schema()["properties"] == {}

    async def sent(key=None, **call):
        meta = {"toolbus/idempotency-key": key} if key else {}
        await api.call(meta=meta, call=replace(new_call(), **call))
        return rest.last.headers["idempotency-key"]

    first = await sent("order 1")
    assert first == await sent("order 1") and "order" not in first
    assert len({first, await sent("order 2"), await sent("order 1", caller="other")}) == 3
    assert await sent(id="a" * 44) == "a" * 44


async def test_an_idempotency_key_fits_its_schema(serve, rest):
    key = parameter("X-Idempotency-Key", "header", STRING | {"maxLength": 40})
    await (await serve(getting(key))).call()
    assert uuid.UUID(rest.last.headers["x-idempotency-key"]).version == 4
