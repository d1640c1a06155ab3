"""What else people make into tools: partials, objects, generators, media and secrets."""

import base64
import dataclasses
import datetime
import functools
import threading
from collections.abc import AsyncIterator, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Annotated, LiteralString

import msgspec
import pydantic
import pytest
from mcp.server import mcpserver

from toolbus.model.errors import SetupError
from toolbus.telemetry.masking import masked
from toolbus_workers import Audio, Context, File, Toolset
from toolbus_workers.sources.python.toolset import tools_of


def listed(function, **settings):
    tools = Toolset()
    tools.tool(function, **settings)
    return tools_of(tools)[0]


def query(pool: "OnlyForTheTypeChecker", sql: str, ctx: Context, tenant: str = "") -> str:  # noqa: F821
    """Run a query.

    Args:
        sql: The statement.
    """
    return f"{pool} {sql} {ctx.caller} {tenant}"


@pytest.mark.parametrize("is_updated", [False, True])
def test_what_a_partial_binds_is_neither_shown_nor_taken(toolbus, is_updated):
    bound, tools = functools.partial(query, "pool", tenant="acme"), Toolset()
    tools.tool(functools.update_wrapper(bound, query) if is_updated else bound)
    (tool,) = tools_of(tools)
    assert tool.origin == f"{__file__}:{query.__code__.co_firstlineno}"
    assert tool.listing["description"] == "Run a query."
    sql = {"type": "string", "description": "The statement."}
    assert tool.listing["inputSchema"]["properties"] == {"sql": sql}
    bus = toolbus(tools)
    assert bus.call("query", sql="x").text == "pool x anonymous acme"
    assert bus.call("query", sql="x", tenant="other").error_kind == "validation"


def test_objects_and_generators(toolbus):
    @dataclasses.dataclass
    class Greeter:
        greeting: str

        async def __call__(self, name: str) -> str:
            """Greet someone."""
            return f"{self.greeting}, {name}, from {threading.current_thread().name}"

    def count(to: int) -> Iterator[int]:
        assert threading.current_thread().name.startswith("tool count")
        yield from range(to)

    async def folders() -> AsyncIterator[Path]:
        yield Path("a")

    tools = Toolset()
    for each in (Greeter("Hello"), count, folders):
        tools.tool(each)
    tools.tool(functools.partial(Greeter("Hi"), name="Kim"), name="kim")
    greeter, counter, *_ = (each.listing for each in tools_of(tools))
    assert greeter["description"] == "Greet someone."
    assert counter["outputSchema"] == {"type": "array", "items": {"type": "integer"}}
    bus = toolbus(tools)
    assert bus.call("Greeter", name="Ada").text == "Hello, Ada, from toolbus"
    assert bus.call("kim").text == "Hi, Kim, from toolbus"
    assert bus.call("count", to=3).structured == [0, 1, 2]
    assert bus.call("folders").structured == ["a"]


def test_audio_and_files(toolbus, tmp_path):
    (report := tmp_path / "Q1 #2.pdf").write_bytes(b"%PDF\xff")
    tools = Toolset()

    @tools.tool
    def attach() -> list[Audio | File]:
        return [Audio(b"RIFF"), File.from_file(report)]

    audio, file = toolbus(tools).call("attach").raw["content"]
    assert audio == {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}
    assert base64.b64decode(file["resource"].pop("blob")) == b"%PDF\xff"
    assert file["resource"] == {"uri": "file:///Q1%20%232.pdf", "mimeType": "application/pdf"}


def test_a_literal_string_is_text(toolbus):
    tools = Toolset()

    @tools.tool
    def shout(words: list[LiteralString]) -> LiteralString:
        return " ".join(words).upper()

    bus = toolbus(tools)
    assert bus.call("shout", words=["a", "b"]).text == "A B"
    assert bus.call("shout", words=[5]).error_kind == "validation"


def test_pydantics_secrets_are_sensitive():
    class Account(pydantic.BaseModel):
        digits: pydantic.Secret[int] | None = pydantic.Field(alias="theDigits")
        word: pydantic.SecretStr

    def sign_in(
        account: Account | Path,
        blob: pydantic.SecretBytes,
        born: pydantic.Secret[str] = pydantic.Field("hunter-1"),  # noqa: B008
        phrase: pydantic.SecretStr = pydantic.SecretStr("hunter-2"),  # noqa: B008
    ):
        pass

    tool = listed(sign_in)
    assert set(tool.declared["sensitive"]) == {
        *("digits", "theDigits", "word", "blob", "born", "phrase")
    }
    assert "hunter" not in str(tool.listing)


def test_a_secret_is_masked_under_every_name_that_it_can_be_sent_by():
    class Digits(pydantic.RootModel[pydantic.Secret[int]]):
        pass

    class Door(msgspec.Struct):
        combination: pydantic.Secret[int] = msgspec.field(name="dial")

    class Login(pydantic.BaseModel, populate_by_name=True):
        word: pydantic.SecretStr = pydantic.Field(
            validation_alias=pydantic.AliasChoices("a", "b", pydantic.AliasPath("c", 0))
        )

    def enter(login: Login, door: Door, front: Digits, back: Digits, user: str):
        pass

    hidden = {"front": 1, "back": 2, "dial": 3, "a": "x", "b": "x", "c": ["x"], "word": "x"}
    shown = masked(hidden | {"user": "Kim"}, listed(enter).declared["sensitive"])
    assert shown == dict.fromkeys(hidden, "***") | {"user": "Kim"}


def test_msgspecs_constraints_hold_where_pydantic_reads(toolbus):
    class Job(msgspec.Struct, forbid_unknown_fields=True):
        folder: Path
        price: Annotated[Decimal, msgspec.Meta(ge=1)]
        blob: bytes = b""

    tools = Toolset()

    @tools.tool
    def run(job: Job) -> str:
        return repr(job)

    bus, job = toolbus(tools), {"folder": "a", "price": 19.99, "blob": "//8="}
    assert bus.call("run", job=job).text == repr(Job(Path("a"), Decimal("19.99"), b"\xff\xff"))
    for bad in ({"job": job | {"price": "0.5"}}, {"job": job | {"x": 1}}, {"job": job, "x": 1}):
        assert bus.call("run", **bad).error_kind == "validation"


def test_a_forgiven_spelling_loosens_no_constraint(toolbus):
    tools = Toolset()

    @tools.tool
    def book(start: Annotated[datetime.datetime, msgspec.Meta(tz=True)]) -> str:
        return start.isoformat()

    bus = toolbus(tools)
    assert bus.call("book", start="2026-01-02T09:30+01:00").text == "2026-01-02T09:30:00+01:00"
    assert bus.call("book", start="2026-01-02T09:30").error_kind == "validation"


def test_a_decimal_keeps_the_schema_that_was_pinned():
    def pay(amount: Decimal):
        pass

    amount = listed(pay).listing["inputSchema"]["properties"]["amount"]
    assert amount == {"type": "string", "format": "decimal"}


@pytest.mark.parametrize(
    ("hint", "words"),
    [
        (tuple[Path, threading.Event], "Event has no JSON form"),
        (Iterator[int], "Iterator has no JSON form"),
        (mcpserver.Context, "use that of toolbus_workers"),
    ],
)
def test_what_no_caller_could_send_is_named(hint, words):
    def tool(value: hint):
        pass

    with pytest.raises(SetupError, match=words):
        listed(tool)


async def test_a_definition_over_the_limit_costs_only_its_tool(rig):
    source = """if True:
        from toolbus_workers import Toolset
        tools = Toolset()
        def huge(): pass
        huge.__doc__ = "word " * 60_000
        tools.tool(huge)
        tools.tool(lambda: "fine", name="small")"""
    worker = rig.worker(rig.write("large.py", source))
    bridge = await rig.bridge().offers("small")
    await worker.logged("the definition of huge is over 256 KiB. It is withheld.")
    assert list(await bridge.tools()) == ["small"]
    assert (await bridge.call("small"))["content"][0]["text"] == "fine"
