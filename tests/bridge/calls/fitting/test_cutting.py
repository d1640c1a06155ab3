"""Where results are cut, without a broker."""

import json
import random
import tracemalloc

import jsonschema
import pytest
import zstandard

from toolbus.model.tools.schemas import Schema
from toolbus.stores.kept_results import Chunks
from toolbus_bridge.calls.fitting import raw_json
from toolbus_bridge.calls.fitting.cutting import Cutting
from toolbus_bridge.calls.fitting.text import start_of
from toolbus_bridge.calls.fitting.whole import Whole

WORDS = [
    "a",
    "word",
    "é",
    "日本語",
    "😀",
    '"',
    "\\",
    "\\\\",
    "\n",
    "\n\n",
    ". ",
    " ",
    "\x01",
    "],{",
    ",",
]
ROWS = [{"id": n, "name": f"row {n}"} for n in range(50_000)]
ROW = {"type": "object", "required": ["id", "name"]}


def compact(value, **options):
    return json.dumps(value, **{"separators": (",", ":"), "ensure_ascii": False} | options)


def block(text):
    return {"type": "text", "text": text}


def mirrored(value):
    return {"content": [block(compact(value))], "structuredContent": value}


def cut(result, limit=10_240, schema=None, is_rpc_error=False, **options):
    """What the caller gets, the facts for its `_meta`, and the text that it can read."""
    whole = Whole(compact(result, **options).encode(), is_rpc_error, chunks := Chunks(1000))
    made = Cutting("tool", limit, limit - 500, schema and Schema(schema), False, "f" * 16).cut(
        whole
    )
    assert len(made.json) + len(compact(made.facts)) <= limit - 500
    kept = b"".join(map(zstandard.decompress, chunks.packed)).decode()
    return json.loads(made.json), made.facts, kept


def notice(result):
    return result["content"][-1]["text"]


def some_text(rng, most):
    return "".join(rng.choices(rng.sample(WORDS, rng.randint(1, 8)), k=rng.randint(0, most)))


def some_schema(rng, depth):
    kind = rng.choice(["array", "object", "string", "integer"][0 if depth else 2 :])
    if kind == "array":
        return {
            "type": kind,
            "items": some_schema(rng, depth - 1),
            "minItems": rng.choice([0, 0, 3]),
        }
    if kind == "object":
        fields = {f"f/{n}é": some_schema(rng, depth - 1) for n in range(rng.randint(1, 4))}
        closed = {"additionalProperties": rng.random() < 0.5}
        return {"type": kind, "properties": fields, "required": [*fields], **closed}
    return {"type": kind}


def some_value(rng, schema, size):
    if schema["type"] == "array":
        count = rng.randint(3, max(3, size // rng.choice([10, 100, 1000])))
        return [some_value(rng, schema["items"], size // count) for _ in range(count)]
    if schema["type"] == "object":
        return {name: some_value(rng, each, size) for name, each in schema["properties"].items()}
    return some_text(rng, size) if schema["type"] == "string" else rng.randint(-9, 10**20)


def is_start_of(part, whole):
    match part:
        case dict():
            return all(is_start_of(v, whole[k]) for k, v in part.items() if k != "toolbus_notice")
        case list():
            items = [each for each in part if not str(each).startswith("[toolbus]")]
            return len(items) <= len(whole) and all(map(is_start_of, items, whole))
        case str() if part != whole:
            start = part.partition("\n\n[toolbus]")[0]
            return start.endswith("…") and whole.startswith(start[:-1])
    return part == whole


@pytest.mark.parametrize("seed", range(4))
def test_any_result_fits_is_valid_and_can_be_read_whole(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(raw_json, "_STEP", 251)
    for _ in range(100):
        schema = some_schema(rng, rng.randint(0, 3)) if rng.random() < 0.7 else None
        texts = [some_text(rng, rng.choice([10, 8000])) for _ in range(rng.choice([0, 1, 1, 9]))]
        images = [{"type": "image", "data": "A" * rng.choice([8, 9000])}] * rng.choice([0, 0, 5])
        result, parts = {"content": [*images, *map(block, texts)]}, [*texts]
        is_ascii, is_mirrored = rng.random() < 0.3, schema and rng.random() < 0.5
        if schema:
            result["structuredContent"] = value = some_value(rng, schema, 8000)
            parts.insert(
                0 if is_mirrored else len(parts), data := compact(value, ensure_ascii=is_ascii)
            )
            result["content"][:0] = [block(data)] if is_mirrored else []
        limit = rng.choice([2048, 3000, 10_000, 30_000])
        got, facts, kept = cut(result, limit, schema, ensure_ascii=is_ascii)
        assert kept == "\n".join([*parts, *map(compact, images)])
        if "structuredContent" in got:
            jsonschema.validate(got["structuredContent"], schema)
            assert is_start_of(got["structuredContent"], value)
        else:
            assert not schema or (got["isError"] and "ran and succeeded" in notice(got))
        if not facts:
            assert got == result
            continue
        assert f'"offset":{facts["offset"]}' in notice(got)
        shown = [each["text"] for each in got["content"][:-1] if "text" in each]
        shown += [compact(got.get("structuredContent"), ensure_ascii=is_ascii)] * (not is_mirrored)
        # Whoever reads on from the offset misses no text.
        seen = min(facts["offset"], len("\n".join(parts[: len(texts) + bool(is_mirrored)])))
        assert "\n".join(shown)[:seen].rstrip("\n") == kept[:seen].rstrip("\n")


@pytest.mark.parametrize("step", [13, 14, 64])
def test_json_is_read_alike_wherever_its_steps_end(step, monkeypatch):
    rng = random.Random(step)
    monkeypatch.setattr(raw_json, "_STEP", step)
    for _ in range(200):
        text, is_ascii = some_text(rng, 60), rng.random() < 0.5
        assert "".join(raw_json.text_in(compact(text, ensure_ascii=is_ascii).encode())) == text
        items = [some_value(rng, some_schema(rng, 2), 9) for _ in range(rng.randint(0, 9))]
        assert raw_json.count_items(compact(items).encode()) == len(items)


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("One line.\nAnother line here.\n\n" * 50, "here.\n\n"),
        ("A line. With words\n" * 50, "words\n"),
        ("It is so, I say. " * 50, "say. "),
        ("これは文です。" * 50, "。"),
        ("several words " * 50, " "),
        ("e\u0301" * 500, "e\u0301"),
        ("👩\u200d🚀" * 500, "🚀"),
        (compact([{"a": [1, 2], "b": "x, y. z"}] * 50), '"}'),
        (json.dumps([{"a": 1, "b": 2}] * 50, indent=2), "}"),
        ('{"a":1,"b":2}\n' * 50, "}\n"),
        ("[2027-01-02] up, down\n" * 50, "down\n"),
    ],
)
def test_text_ends_at_a_sensible_place(text, ending):
    for room in range(200, 240):
        start, is_all = start_of([text], room)
        assert not is_all and text.startswith(start) and start.endswith(ending)
        assert room // 2 < len(compact(start).encode()) - 2 <= room


def test_a_table_keeps_its_other_fields_and_its_text_stays_json():
    value = {"rows": ROWS, "total": 50_000, "next": "cursor-2"}
    got, facts, kept = cut(mirrored(value))
    data, told = got["structuredContent"], notice(got)
    count = len(data["rows"])
    assert count > 100 and f"the first {count} of 50,000 items of /rows" in told
    assert data == value | {"rows": ROWS[:count], "toolbus_notice": told}
    assert json.loads(got["content"][0]["text"]) == value | {"rows": ROWS[:count]}
    assert kept[facts["offset"] :].startswith(f',{{"id":{count},')


def test_indented_text_and_a_wrapped_string_are_kept_once():
    value = {"rows": ROWS[:2000]}
    indented = {"content": [block(json.dumps(value, indent=2))], "structuredContent": value}
    assert cut(indented)[2] == compact(value)
    text = "A line of text.\n" * 5000
    got, facts, kept = cut({"content": [block(text)], "structuredContent": {"result": text}})
    assert kept == text and (start := got["content"][0]["text"]) == text[: facts["offset"]]
    assert got["structuredContent"]["result"] == f"{start}…" and len(start) > 3000


def test_the_notice_goes_where_the_schema_has_a_place_for_it():
    def last(value, schema):
        got = cut(mirrored(value), schema=schema)[0]
        return got["structuredContent"], notice(got)

    rows, told = last(ROWS, {"type": "array", "items": ROW})
    assert rows[-1] == ROWS[len(rows) - 1] | {"toolbus_notice": told}
    names, told = last(["name"] * 9000, {"type": "array", "items": {"type": "string"}})
    assert names[-2:] == ["name", told]
    closed = {"properties": {"body": {"type": "string"}}, "additionalProperties": False}
    page, told = last({"body": "word " * 9000}, closed)
    assert page["body"].endswith(f"word …\n\n{told}")
    numbers, told = last([*range(9000)], {"type": "array", "items": {"type": "integer"}})
    assert numbers == [*range(len(numbers))] and "of 9,000 items" in told


def test_tuples_maps_and_one_large_item_are_cut_too():
    pair = {"prefixItems": [{"type": "string"}, {"type": "array"}], "minItems": 2}
    name, rows = cut(mirrored(["name", ROWS]), schema=pair)[0]["structuredContent"]
    assert name == "name" and 100 < len(rows) < 500
    assert "of 9,000 fields" in notice(cut(mirrored(dict.fromkeys(map(str, range(9000)), 1)))[0])
    told = notice(cut(mirrored([{"body": "word " * 9000}] * 2))[0])
    assert "the first 1 of 2 items, the first" in told and "45,000 characters of /0/body" in told


def test_a_record_loses_fields_only_if_nothing_else_helps():
    about = {f"field {n}": n for n in range(150)}
    data = cut(mirrored({"about": about, "rows": ROWS}))[0]["structuredContent"]
    assert data["about"] == about and data["rows"]
    assert "of 150 fields" in notice(cut(mirrored(dict.fromkeys(about, "x" * 150)))[0])


def test_data_that_cannot_be_cut_stays_whole_if_it_can_and_else_is_an_error():
    schema = {"type": "array", "minItems": 250}
    got = cut(mirrored(ROWS[:250]), schema=schema)[0]
    assert got["structuredContent"] == ROWS[:250] and "isError" not in got
    got, facts, kept = cut(mirrored(ROWS), schema=schema | {"minItems": 50_000})
    assert got["isError"] and facts["breaks_schema"] and "structuredContent" not in got
    assert "do not call it again" in notice(got) and "toolbus_read_result" in notice(got)
    assert got["content"][0]["text"] == kept[: facts["offset"]]


def test_blocks_that_cannot_be_cut_are_whole_or_named():
    small, large = (
        {"type": "image", "mimeType": "image/png", "data": "A" * n} for n in (8, 20_480)
    )
    file = {"type": "resource", "resource": {"uri": "file:///a", "text": "line\n" * 9000}}
    meta = {"small": 1, "large": "secret" * 9000}
    got, _, kept = cut({"content": [large, file, block("late"), small, 7], "_meta": meta})
    start, *others, _ = got["content"]
    assert start["resource"]["uri"] == "file:///a" and start["resource"]["text"].endswith("line\n")
    assert others == [small, 7] and got["_meta"] == {"small": 1} and "secret" not in kept
    assert "text block 1 of 2" in notice(got)
    assert "lacks some metadata, a block of 20KB (image/png)" in notice(got)
    many = cut({"content": [block(f"item {n} of many") for n in range(9000)]})[0]
    assert f"the first {len(many['content']) - 1} of 9,000 text blocks" in notice(many)


def test_errors_stay_errors():
    assert cut({"content": [block("bad " * 9000)], "isError": True})[0]["isError"]
    error = {"code": -32001, "message": "bad " * 9000, "data": {"rows": ROWS}}
    got, _, kept = cut(error, is_rpc_error=True)
    assert got.keys() == error.keys() and got["code"] == -32001 and got["data"]["rows"]
    assert got["message"].startswith("bad bad") and "toolbus_read_result" in got["message"]
    assert kept == f"{error['message']}\n{compact(error['data'])}"


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"content": [block("😀" + "a line of text\n" * 400_000)]},
        lambda: {"structuredContent": {"rows": [{}] * 1_000_000}},
        lambda: mirrored({"rows": [[0] * 1_500_000]}),
    ],
)
def test_cutting_takes_little_more_memory_than_the_result(make):
    result = compact(make()).encode()
    tracemalloc.start()
    try:
        Cutting("tool", 20_000, 19_000, None, False).cut(Whole(result, False, Chunks(100_000)))
        assert tracemalloc.get_traced_memory()[1] < 1.5 * len(result) + 5_000_000
    finally:
        tracemalloc.stop()
