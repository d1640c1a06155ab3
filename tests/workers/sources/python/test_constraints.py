"""Constraints in type hints are enforced and listed, or else the worker does not start."""

import dataclasses
import datetime
import json
from typing import Annotated, Literal, NewType

import annotated_types as at
import msgspec
import pydantic
import pytest
from mcp import Client, MCPError
from mcp_types import ElicitResult
from pydantic import Field, PositiveInt

from tests.fixtures.constrained import CASES, Colour, Defaulted, Digit, Even, Small
from tests.rig import error_kind, info, text
from tests.rig.docs import blocks
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError
from toolbus_workers import Context, Secret, Toolset
from toolbus_workers.sources.python.function_source import Functions
from toolbus_workers.sources.python.toolset import tools_of


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.worker("constrained.py")
    return await module_rig.bridge().offers(*CASES, "brief")


@pytest.mark.parametrize("tool", CASES)
async def test_a_constraint_is_enforced_and_listed(bridge, tool):
    _, good, given, bad, listed = CASES[tool]
    refused = await bridge.call(tool, {"value": bad})
    assert (error_kind(refused), info(refused)["attempts"]) == ("validation", 0)
    assert "value" in text(refused)
    assert text(await bridge.call(tool, {"value": good})) == repr(given)
    schema = (await bridge.tools())[tool]["inputSchema"]
    assert listed in json.dumps(schema, separators=(",", ":"))
    limit = {"type": "integer", "maximum": 9, "description": "A digit.", "default": 1}
    assert schema["properties"]["limit"] == limit
    assert (schema["required"], schema["additionalProperties"]) == (["value"], False)


@pytest.mark.parametrize(
    ("tool", "bad", "good", "said"),
    [
        ("counted", 0, 1, '{"count":1,"unit":"kg"}'),
        ("halves", 1, 2, '"itemCount":1,"size":2},{"type":"Order","itemCount":2}]'),
        ("packed", -1, 1, '{"count":2,"digit":1,"blob":"//8="}'),
        ("short", 3, 2, "xx"),
        ("brief", 3, 2, "xx"),
    ],
)
async def test_a_result_is_held_to_its_constraints(bridge, tool, bad, good, said):
    result = await bridge.call(tool, {"n": bad})
    assert error_kind(result) == "failed" and "does not fit its return type" in text(result)
    assert text(await bridge.call(tool, {"n": good})).endswith(said)


async def test_prompts_and_resources_are_held_to_theirs(bridge):
    async with Client(bridge.url) as client:
        with pytest.raises(MCPError, match=r"times: .*must be even"):
            await client.get_prompt("repeat", {"times": "3"})
        with pytest.raises(MCPError, match=r"number: .*greater than 0"):
            await client.read_resource("pages://0")
        with pytest.raises(MCPError, match="does not fit its return type"):
            await client.read_resource("pages://100")
        (message,) = (await client.get_prompt("repeat", {"times": "4"})).messages
        (page,) = (await client.read_resource("pages://7")).contents
        (cover,) = (await client.read_resource("pages://cover")).contents
    assert (message.content.text, page.text, cover.blob) == ("4 plain", "7", "//8=")


async def test_a_secret_is_one_inside_a_model_too(bridge):
    login = (await bridge.tools())["log_in"]["inputSchema"]["properties"]["login"]
    assert login["properties"]["phrase"].get("writeOnly") is True


@dataclasses.dataclass
class Cat:
    kind: Literal["cat"]


@dataclasses.dataclass
class Dog:
    kind: Literal["dog"]


def test_field_gives_bounds_defaults_descriptions_and_other_names(toolbus):
    tools = Toolset()

    @tools.tool
    def order(
        sender: Annotated[str, Field(alias="from", description="Who orders.")],
        pet: Annotated[Cat | Dog, Field(discriminator="kind")],
        line: Defaulted,
        n: int = Field(3, ge=1),
        tags: list[str] = Field(default_factory=list, max_length=1),  # noqa: B008
    ) -> str:
        """Order.

        Args:
            n: How many.
        """
        return repr((sender, pet, line, n, tags))

    schema = tools_of(tools)[0].listing["inputSchema"]
    n = {"type": "integer", "minimum": 1, "default": 3, "description": "How many."}
    assert (schema["properties"]["n"], schema["required"]) == (n, ["from", "pet", "line"])
    assert schema["properties"]["from"]["description"] == "Who orders."
    bus, given = toolbus(tools), {"from": "me", "pet": {"kind": "dog"}, "line": {}}
    assert bus.call("order", **given).text == repr(("me", Dog("dog"), Defaulted(3), 3, []))
    for bad in ({"n": 0}, {"tags": ["a", "b"]}, {"line": {"count": 0}}):
        assert bus.call("order", **given | bad).error_kind == "validation"


async def test_a_form_is_held_to_its_constraints(toolbus):
    tools, asked = Toolset(), []

    @dataclasses.dataclass
    class Form:
        count: PositiveInt
        pairs: Even

    @tools.tool
    async def ask(ctx: Context) -> str:
        return repr(await ctx.elicit("How many?", Form))

    async def answer(_, params):
        asked.append(params.requested_schema)
        return ElicitResult(action="accept", content={"count": 1, "pairs": len(asked)})

    async with Client(toolbus(tools).url, elicitation_callback=answer) as client:
        refused, taken = [await client.call_tool("ask") for _ in range(2)]
    assert refused.is_error and "must be even" in refused.content[0].text
    assert taken.content[0].text == repr(Form(1, 2))
    assert asked[0]["properties"]["count"] == {"type": "integer", "exclusiveMinimum": 0}


Name = NewType("Name", str)


class Foreign:
    pass


class Bounded(pydantic.BaseModel):
    digit: Small


@dataclasses.dataclass
class Holder:
    when: Annotated[datetime.datetime, at.Timezone(None)]


@pytest.mark.parametrize("place", ["value", "return"])
@pytest.mark.parametrize(
    ("hint", "words"),
    [
        (Annotated[int, Foreign()], ["Foreign"]),
        (list[Annotated[int, range(10)]], ["range"]),
        (Holder, ["Holder.when", "Timezone"]),
        (Bounded, ["Bounded.digit", "msgspec.Meta"]),
        (Annotated[list[int], at.Gt(0)], ["gt", "list"]),
        (Annotated[int | None, Field(max_length=3)], ["max_length", "int"]),
        (Annotated[str, Field(pattern="(?=a)")], ["look-around"]),
    ],
)
def test_what_cannot_be_honoured_stops_the_worker_by_name(hint, words, place):
    tools = Toolset()

    @tools.tool
    def tool(value):
        pass

    tool.__annotations__[place] = hint
    with pytest.raises(SetupError) as raised:
        Functions([tools], Config().policies())
    assert all(word in str(raised.value) for word in ["tool cannot be a tool", *words])


def test_a_tool_without_such_constraints_keeps_its_schema():
    """Pins and checksums are made from it."""
    tools = Toolset()

    @tools.tool
    def tool(cat: Cat, digits: list[Digit], note: Annotated[str | None, "Why."]) -> Cat:
        pass

    @tools.tool
    def shared(colour: Colour, paint: pydantic.create_model("Paint", colour=Colour)) -> Name:
        pass

    listing, other = (each.listing for each in tools_of(tools))
    assert list(other["inputSchema"]["$defs"]) == ["Colour"]
    assert other["outputSchema"] == {"type": "string"}
    cat = {"type": "object", "properties": {"kind": {"enum": ["cat"]}}, "required": ["kind"]}
    assert listing["outputSchema"] == {"title": "Cat", **cat}
    assert listing["inputSchema"]["properties"] == {
        "cat": {"$ref": "#/$defs/Cat"},
        "digits": {"type": "array", "items": {"$ref": "#/$defs/Digit"}},
        "note": {
            "anyOf": [{"type": "string"}, {"type": "null"}],
            "description": "Why.",
        },
    }


def test_models_of_one_name_keep_their_own_constraints(toolbus):
    def holding(hint):
        return pydantic.create_model("Outer", part=pydantic.create_model("Part", n=hint))

    tools = Toolset()

    @tools.tool
    def both(up: holding(PositiveInt), down: holding(pydantic.NegativeInt)) -> str:
        return "fine"

    assert (
        toolbus(tools).call("both", up={"part": {"n": 1}}, down={"part": {"n": -1}}).text == "fine"
    )


def test_the_default_of_a_secret_is_not_listed(toolbus):
    class Account(msgspec.Struct):
        word: Secret = "hunter-1"

    tools = Toolset()

    @tools.tool(sensitive=["maiden"])
    def sign_in(
        account: Account = Account(),  # noqa: B008
        phrase: Secret = "hunter-2",
        api_key: str = "hunter-3",
        maiden: str = "hunter-4",
        token: str | None = None,
        user: str = "kim",
    ) -> str:
        return f"{account.word} {phrase} {api_key} {maiden}"

    schema = tools_of(tools)[0].listing["inputSchema"]
    assert "hunter" not in json.dumps(schema)
    assert [schema["properties"][name]["default"] for name in ("token", "user")] == [None, "kim"]
    assert toolbus(tools).call("sign_in").text == "hunter-1 hunter-2 hunter-3 hunter-4"


def test_the_example_in_the_docs(toolbus):
    (source,), names = blocks("docs/guides/constraints.md", "python"), {"__name__": __name__}
    exec(source, names)
    bus = toolbus(names["tools"])
    assert bus.call("place_order", lines=[{"item": "tea", "count": 2}]).text == "Ordered 2 packs."
    refused = bus.call("place_order", lines=[{"item": "gin", "count": 2}])
    assert refused.error_kind == "validation" and "we sell tea and rice" in refused.text
