"""Functions that build their MCP result themselves, seen by the official client."""

from typing import Annotated

import pydantic
import pytest
from mcp import Client
from mcp_types import CallToolResult, ImageContent, InputRequiredResult, ResourceLink, TextContent

from toolbus_workers import Image, Toolset

tools = Toolset()
WORDS = TextContent(type="text", text="The card was declined.")


class Receipt(pydantic.BaseModel):
    total: pydantic.PositiveInt


def built(total):
    if total is None:
        return CallToolResult(content=[WORDS], is_error=True)
    return CallToolResult(content=[WORDS], structured_content={"total": total}, _meta={"a": 1})


HINTS = {
    "plain": CallToolResult,
    "optional": CallToolResult | None,
    "text": str,
    "either": Receipt | CallToolResult,
    "data": Receipt,
    "declared": Annotated[CallToolResult, Receipt],
}
for name, hint in HINTS.items():

    @tools.tool(name=name)
    def pay(total: int | None = None) -> hint:
        return built(total)


@tools.tool
def unhinted(total: int | None = None):
    return built(total)


@tools.tool
def blocks() -> list[TextContent | ImageContent | ResourceLink]:
    link = ResourceLink(type="resource_link", name="a", uri="docs://a")
    return [WORDS, ImageContent(type="image", data="AA==", mime_type="image/png"), link]


@tools.tool
def unfinished():
    return InputRequiredResult(request_state="half")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_returned_result_is_the_result(toolbus, mode):
    async with Client(toolbus(tools).url, mode=mode) as client:
        for name in [*HINTS, "unhinted"]:
            failed = await client.call_tool(name)
            assert (failed.is_error, failed.content) == (True, [WORDS]), name
            paid = await client.call_tool(name, {"total": 7})
            assert (paid.is_error, paid.content, paid.meta["a"]) == (False, [WORDS], 1)
            assert paid.structured_content == {"total": 7}
        listed = {each.name: each.output_schema for each in (await client.list_tools()).tools}
        misfit = await client.call_tool("declared", {"total": 0})
    titles = {name: schema["title"] for name, schema in listed.items() if schema}
    assert titles == {"data": "Receipt", "declared": "Receipt"}
    assert misfit.is_error and "does not fit its return type" in misfit.content[0].text


def test_content_blocks_are_content(toolbus):
    result = toolbus(tools).call("blocks")
    assert [each["type"] for each in result.raw["content"]] == ["text", "image", "resource_link"]
    assert (result.text, result.structured) == (WORDS.text, None)


def test_a_request_for_input_is_no_success(toolbus):
    result = toolbus(tools).call("unfinished")
    assert result.error_kind == "failed" and "ctx.elicit" in result.text


def test_a_format_stands_for_its_media_type():
    kinds = [Image(b"", given).mime_type for given in ("png", "JPG", "image/x-own")]
    assert kinds == ["image/png", "image/jpeg", "image/x-own"]
