"""One function, served by the official SDK and by a Toolset, takes and gives the same."""

import collections
import dataclasses
import datetime
import enum
import functools
import ipaddress
import json
import re
import uuid
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from mcp import Client
from mcp.server import MCPServer
from mcp.server.mcpserver import Audio, Image, UserMessage
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, EmbeddedResource, ResourceLink, TextResourceContents
from pydantic import BaseModel, Field, HttpUrl, SecretStr
from typing_extensions import TypedDict

from toolbus_workers import Toolset


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]


@dataclasses.dataclass
class ById:
    key: int


@dataclasses.dataclass
class ByName:
    key: str


@dataclasses.dataclass
class Upload:
    path: Path
    price: Decimal = Decimal(0)


@dataclasses.dataclass
class Priced:
    price: Decimal


@dataclasses.dataclass
class Scaled:
    size: int
    scale: dataclasses.InitVar[int] = 1

    def __post_init__(self, scale):
        self.size *= scale


class Place(TypedDict):
    folder: Path
    at: datetime.time


class Ratio(enum.Enum):
    HALF = 0.5


class Profile:
    name: str
    home: Path | None = None

    def __init__(self, name):
        self.name = name


CAT, DOG, BIRD = {"kind": "cat"}, {"kind": "dog"}, {"kind": "bird"}
ID = "12345678-1234-5678-1234-567812345678"

# The hint, the values that both take, and one that both refuse.
ARGUMENTS = {
    "bounded": (Annotated[int, Field(ge=1)], [1], 0),
    "url": (HttpUrl, ["https://example.com"], "ftp://example.com"),
    "path": (Path, ["a/b"], 5),
    "paths": (list[Path] | None, [["a"], None], [5]),
    "text_or_path": (str | Path, ["a"], 5),
    "models": (Cat | Dog, [CAT, DOG], BIRD),
    "model_or_text": (list[Cat | str], [[CAT, "tom"]], [DOG]),
    "tagged": (Annotated[Cat | Dog, Field(discriminator="kind")], [CAT, DOG], BIRD),
    "classes": (ById | ByName, [{"key": 5}, {"key": "5"}], {}),
    "lists": (list[int] | list[str], [[5], ["5"]], [None]),
    "decimal": (Decimal, [19.99, "19.99", 20, 1e-7, "0.10"], "much"),
    "decimals": (list[Decimal | None], [[19.99, None]], [True]),
    "priced": (Priced, [{"price": 19.99}], {"price": []}),
    "cents": (Annotated[Decimal, Field(decimal_places=2)], [19.99], 19.999),
    "upload": (Upload, [{"path": "a", "price": 19.99}], {"price": 1}),
    "scaled": (Scaled, [{"size": 2, "scale": 3}], {"scale": 3}),
    "place": (Place, [{"folder": "a", "at": "09:30"}], {"folder": "a", "at": "noon"}),
    "datetime": (datetime.datetime, ["2026-01-02T03:04:05", "2026-01-02 03:04", "2026-01-02"], "x"),
    "time": (list[datetime.time], [["09:30:00", "09:30"]], ["25:00"]),
    "duration": (datetime.timedelta, ["PT5S", "01:30:00"], "long"),
    "uuid": (uuid.UUID, [ID, f"urn:uuid:{ID}"], "1234"),
    "address": (ipaddress.IPv4Address, ["192.0.2.1"], "192.0.2.256"),
    "pattern": (re.Pattern[str], ["a+"], "("),
    "ratio": (Ratio, [0.5], 0.6),
    "deque": (collections.deque[int], [[1, 2]], ["a"]),
    "set": (set[Path], [["a"]], "a"),
    "tuple": (tuple[int, Path], [[1, "a"]], [1]),
}
LINK = ResourceLink(name="a", uri="docs://a")
NOTE = EmbeddedResource(resource=TextResourceContents(uri="docs://a", text="A note."))
# The hint, and what makes the value.
CONTENT = {
    "image": (Image, lambda: Image(data=b"\x89PNG", format="jpg")),
    "audio": (Audio | None, lambda: Audio(data=b"RIFF")),
    "from_file": (Any, lambda: Image(path=__file__)),
    "mixed": (list[str | Image | Audio], lambda: ["See:", Image(data=b"a"), Audio(data=b"b")]),
    "nested": (Any, lambda: [["One:", Image(data=b"a")], ("Two:", [Image(data=b"b")])]),
    "blocks": (list[ResourceLink | EmbeddedResource], lambda: [LINK, NOTE]),
}
DATA = {
    "uploads": (list[Upload], lambda: [Upload(Path("a"), Decimal("19.99"))]),
    "pet": (Cat | Dog, lambda: Dog(kind="dog")),
    "keys": (list[ById | ByName], lambda: [ByName("5"), ById(5)]),
    "profile": (Profile, lambda: Profile("Kim")),
    "squares": (Iterable[int], lambda: range(3)),
    "loose": (
        dict[str, Any],
        lambda: {"a": Path("a"), "b": HttpUrl("http://b"), "c": SecretStr("c"), "d": {True: 1}},
    ),
}


def taking(hint):
    def function(value: hint) -> str:
        return repr(value)

    return function


def giving(hint, make):
    def function() -> hint:
        return make()

    return function


def scale(factor: int, value: "Path", times: int = Field(3, ge=1)) -> str:
    return repr((factor, value, times))


class Greeter:
    async def __call__(self, value: Path) -> str:
        return repr(value)

    def greet(self, value: Path) -> str:
        return repr(value)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def reveal(word: SecretStr) -> str:
    return word.get_secret_value()


def refuse() -> str:
    raise ToolError("No such city.")


def brief(topic: Path) -> list[Any]:
    return [UserMessage(str(topic)), UserMessage(Image(data=b"a"))]


CALLABLES = {
    "partial": functools.update_wrapper(functools.partial(Greeter().greet), Greeter().greet),
    "method": Greeter().greet,
    "wrapped": logged(taking(Path)),
    "cached": functools.cache(taking(Path)),
}
FUNCTIONS = {name: taking(hint) for name, (hint, *_) in ARGUMENTS.items()} | CALLABLES
FUNCTIONS |= {name: giving(*case) for name, case in (CONTENT | DATA).items()}
FUNCTIONS |= {"scale": scale, "reveal": reveal, "refuse": refuse}
server, tools = MCPServer("direct"), Toolset()
for name, function in FUNCTIONS.items():
    server.add_tool(function, name)
    tools.tool(function, name=name)
server.prompt()(brief)
tools.prompt(brief)


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.worker(f"{__file__}:tools")
    return await module_rig.bridge().offers(*FUNCTIONS)


@pytest.fixture
def both(bridge):
    """Calls a tool directly, and then through the bus."""

    async def call(*request):
        async with Client(server) as client:
            direct = await client.call_tool(*request)
        return direct, CallToolResult.model_validate(await bridge.call(*request))

    return call


@pytest.mark.parametrize("tool", ARGUMENTS)
async def test_arguments(both, tool):
    _, good, bad = ARGUMENTS[tool]
    for value in good:
        direct, ours = await both(tool, {"value": value})
        assert not direct.is_error and ours.content == direct.content
    direct, ours = await both(tool, {"value": bad})
    assert direct.is_error and ours.meta["toolbus/call"]["error"]["kind"] == "validation"
    assert "value" in ours.content[0].text


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("decimal", {"value": 19.99}, "Decimal('19.99')"),
        ("reveal", {"word": "sesame"}, "sesame"),
        ("scale", {"factor": 2, "value": "a"}, repr((2, Path("a"), 3))),
        *((name, {"value": "a"}, repr(Path("a"))) for name in CALLABLES),
    ],
)
async def test_exact_answers(both, tool, arguments, said):
    assert [each.content[0].text for each in await both(tool, arguments)] == [said, said]


@pytest.mark.parametrize("tool", CONTENT)
async def test_content(both, tool):
    direct, ours = await both(tool)
    assert not direct.is_error and (ours.content, ours.structured_content) == (direct.content, None)


@pytest.mark.parametrize("tool", DATA)
async def test_data(both, tool):
    direct, ours = await both(tool)
    expected = direct.structured_content.get("result", direct.structured_content)
    assert expected and ours.structured_content == json.loads(ours.content[0].text) == expected


async def test_the_sdks_tool_error_is_an_answer(both):
    direct, ours = await both("refuse")
    assert ours.is_error and direct.content[0].text.endswith(ours.content[0].text)
    assert ours.content[0].text == "No such city."


async def test_the_sdks_messages_are_a_prompt(bridge):
    async with Client(server) as first, Client(bridge.url) as second:
        direct, ours = [await each.get_prompt("brief", {"topic": "a"}) for each in (first, second)]
    assert len(ours.messages) == 2 and ours.messages == direct.messages
