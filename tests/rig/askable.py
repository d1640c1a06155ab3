"""The official client, with a user who answers every question."""

import contextlib

import mcp_types as types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.rig.clients import bearer, http_client

ERAS = {"older": "legacy", "newer": "auto"}


class User:
    """Gives its name to forms and for samples. Its roots may be changed."""

    def __init__(self, name="Ada", roots=()):
        self.name, self.roots = name, list(roots)
        self.asked = []

    @contextlib.asynccontextmanager
    async def at(self, server, era, token=None, **options):
        """`server` is a URL, or a program."""
        async with (
            http_client(headers=bearer(token)) as http,
            Client(
                streamable_http_client(server, http_client=http) if token else server,
                mode=ERAS[era],
                elicitation_callback=self._elicit,
                sampling_callback=self._sample,
                sampling_capabilities=types.SamplingCapability(tools={}),
                list_roots_callback=self._list_roots,
                **options,
            ) as client,
        ):
            yield client

    async def _elicit(self, _, params):
        assert "related-task" not in str(params.meta)
        self.asked.append(params.message)
        return types.ElicitResult(action="accept", content={"name": self.name})

    async def _sample(self, _, params):
        self.asked.append(params.messages[0].content.text)
        content = types.TextContent(text=self.name)
        return types.CreateMessageResult(role="assistant", content=content, model="none")

    async def _list_roots(self, _):
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in self.roots])


async def said(client, tool, **arguments):
    """The text of a call that succeeds."""
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.content[0].text
