"""Each rule finds its flaw, its fix works with the public API, and sound tools are left alone."""

import datetime
import inspect
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest

from tests.rig import ROOT
from toolbus_workers import Toolset
from toolbus_workers.lint import RULES, lint
from toolbus_workers.sources.mcp.mounted_tool import MountedTool
from toolbus_workers.sources.python.toolset import tools_of

EMPTY = inspect.Parameter.empty
Limit = Annotated[int, msgspec.Meta(ge=1, le=100)]
SOUND = "Find a customer's orders. Use it when asked about a purchase."


def tool(name="find_orders", description=SOUND, into=None, **parameters):
    """Each parameter is its hint, its line under `Args:`, and perhaps its default."""

    def function(): ...

    args = [f"    {key}: {said}" for key, (_, said, *_) in parameters.items() if said]
    function.__doc__ = "\n".join([description, "", "Args:", *args]) if args else description
    function.__annotations__ = {key: hint for key, (hint, *_) in parameters.items()}
    function.__signature__ = inspect.Signature(
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=[*rest, EMPTY][0])
        for key, (_, _, *rest) in parameters.items()
    )
    toolset = into or Toolset()
    toolset.tool(name=name)(function)
    return toolset


@dataclass
class Bare:
    city: str


@dataclass
class Described:
    city: Annotated[str, msgspec.Meta(description="Where it goes.")]


class Node(pydantic.BaseModel):
    label: str = pydantic.Field(description="What it shows.")
    children: list["Node"] = pydantic.Field([], description="What is below it.")


def rehinted(rule, name, said, flawed, fixed):
    return rule, tool(**{name: (flawed, said)}), tool(**{name: (fixed, said)})


OTHER = "Find orders that were closed over a year ago."
CASES = [
    ("name-verb", tool("orders"), tool()),
    ("name-noun", tool("find"), tool()),
    ("name-noun", tool("process_data"), tool()),
    ("name-portable", tool("orders.find"), tool()),
    ("description-missing", tool(description=""), tool()),
    ("description-vague", tool(description="Finds the order."), tool()),
    ("description-vague", tool(description="Does stuff."), tool()),
    ("description-vague", tool(description="查询"), tool(description="查询订单")),
    ("description-twin", tool("find_old", into=tool()), tool("find_old", OTHER, into=tool())),
    ("description-when", tool(description="Find the latest orders."), tool()),
    ("parameter-description", tool(who=(str, "")), tool(who=(str, "The customer."))),
    rehinted("parameter-description", "to", "Addresses.", list[Bare], list[Described]),
    rehinted("type-missing", "who", "The customer.", Any, str),
    rehinted("type-missing", "value", "What to match.", Any, object),
    rehinted("type-missing", "ids", "Their numbers.", list, list[int]),
    rehinted("type-missing", "tags", "What to match.", dict[str, Any], dict[str, str]),
    rehinted("type-missing", "tags", "What to match.", dict, dict[str, object]),
    rehinted("type-missing", "to", "Addresses.", list[dict] | None, list[Described] | None),
    rehinted("type-inexact", "paid", "Either true or false.", str, bool),
    rehinted("constraint-choices", "by", "Order: 'asc' or 'desc'.", str, Literal["asc", "desc"]),
    rehinted("constraint-choices", "by", "One of asc, desc.", str, Literal["asc", "desc"]),
    rehinted("constraint-choices", "by", "可选值: 升序、降序", str, Literal["升序", "降序"]),
    rehinted("constraint-range", "days", "How far back (1-100).", int, Limit),
    rehinted("constraint-range", "days", "天数最大100", int | None, Limit | None),
    rehinted("constraint-format", "start_date", "The first day.", str, datetime.date),
    ("type-inexact", tool(limit=(str, "How many.", "5")), tool(limit=(Limit, "How many.", 5))),
    ("constraint-range", tool(limit=(int, "How many.", 5)), tool(limit=(Limit, "How many.", 5))),
    ("default-missing", tool(limit=(Limit, "How many.")), tool(limit=(Limit, "How many.", 5))),
    ("default-invalid", tool(days=(Limit, "Age.", 0)), tool(days=(Limit, "Age.", None))),
    ("default-conflict", tool(days=(int, "Defaults to 7.", 5)), tool(days=(int, "Age.", 5))),
    ("default-conflict", tool(days=(int, "默认为7。")), tool(days=(int, "默认为7。", 7))),
    ("default-risky", tool(force=(bool, "Anyway.", True)), tool(force=(bool, "Anyway.", False))),
]


@pytest.mark.parametrize(("rule", "flawed", "fixed"), CASES, ids=[case[0] for case in CASES])
def test_a_rule_finds_its_flaw_and_accepts_its_fix(rule, flawed, fixed):
    assert {finding.rule for finding in lint(tools_of(flawed))} == {rule}
    assert lint(tools_of(flawed), ignore=[rule]) == []
    assert lint(tools_of(fixed)) == []


def test_every_rule_is_tested_and_documented():
    documented = re.findall(
        r"^\| `(\w+-\w+)` ", (ROOT / "docs/guides/lint.md").read_text(), re.MULTILINE
    )
    assert set(documented) == {case[0] for case in CASES} == set(RULES)


@pytest.mark.parametrize(
    "sound",
    [
        tool("get_weather", "查询指定城市的天气", city=(str, "城市")),
        tool("get_weather", "天気を調べる", date=(str, "日付。例: 2026-01-31")),
        tool("get_weather", "ตรวจสอบสภาพอากาศ"),
        tool("get_weather", "मौसम बताता है"),
        tool("get_weather", "Liefert das aktuelle Wetter."),
        tool("gzip_file", "Gzips a file, for sending it."),
        tool("listOpenOrders", "List the open orders, newest first."),
        tool(branch=(str, "Where to push (e.g., 'main' or 'master').")),
        tool(kind=(str, "Whether to list local or remote ones.")),
        tool(description=f"{SOUND} Dates are YYYY-MM-DD.", end_date=(str, "The last day.")),
        tool(day=(int, "Days since the epoch (1970-01-01).")),
        tool(wait=(float, "Defaults to 2 minutes.", 120)),
        tool(tree=(Node | None, "", None)),
        tool(params=(list[str | int | float | bool | None], "What to bind.", [])),
    ],
)
def test_sound_tools_are_left_alone(sound):
    assert lint(tools_of(sound)) == []


def test_hinting_object_keeps_the_description():
    (built,) = tools_of(tool(value=(object, "What to match.")))
    described = built.listing["inputSchema"]["properties"]["value"]["description"]
    assert described == "What to match. Any JSON value."


def test_versions_of_one_tool_are_not_twins():
    older, newer = tools_of(tool()) + tools_of(tool())
    newer.version = "2.0.0"
    assert lint([older, newer]) == []


def found_in(properties, description=SOUND, **schema):
    listing = {"name": "find_orders", "description": description}
    listing["inputSchema"] = {"type": "object", "properties": properties, **schema}
    findings = lint([MountedTool(None, listing, "find_orders", "0.0.0", "a server")])
    assert not any("msgspec" in each.fix or "docstring" in each.fix for each in findings)
    return [(each.parameter, each.rule) for each in findings]


def test_references_and_unions_are_followed_and_reported_once():
    node = {"$ref": "#/definitions/a~1node"}
    fields = {"label": {"type": "string"}, "below": {"type": "array", "items": node}}
    kinds = [
        {"properties": {"kind": {"const": "cat"}, "age": {"$ref": "#/definitions/age"}}},
        {"properties": {"kind": {"const": "dog"}, "bark": {"description": "How loud."}}},
    ]
    properties = {
        "trees": {"type": "object", "additionalProperties": {"anyOf": [node, {"type": "null"}]}},
        "again": {"allOf": [node]},
        "pet": {"description": "Whose.", "oneOf": kinds},
        "same": {"$ref": "#/properties/pet"},
        "years": {"$ref": "#/definitions/age", "default": -1},
        "anchored": {"$ref": "#age"},
        "forbidden": False,
    }
    definitions = {
        "a/node": {"type": "object", "description": "A tree.", "properties": fields},
        "age": {"$anchor": "age", "type": "integer", "minimum": 0, "description": "In years."},
    }
    assert found_in(properties, definitions=definitions) == [
        ("years", "default-invalid"),
        ("trees.*.label", "parameter-description"),
        ("pet.bark", "type-missing"),
    ]


def test_a_parameter_can_be_described_in_its_tool():
    properties = {name: {"type": "string"} for name in ("who", "city", "shop_id", "orders")}
    description = f"{SOUND} Needs shop_id.\n  who   (str): The customer.\n  city\uff1a城市"
    assert found_in(properties, description) == [("orders", "parameter-description")]


def test_a_schema_with_countless_paths_is_walked_once():
    def level(number):
        below = {"$ref": f"#/$defs/{(number + 1) % 500}", "description": "Further down."}
        return {"type": "object", "properties": {"left": below, "right": dict(below)}}

    definitions = {str(number): level(number) for number in range(500)}
    assert found_in({"top": {"$ref": "#/$defs/0"}}, **{"$defs": definitions}) == []
