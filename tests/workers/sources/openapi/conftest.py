import contextlib
import json

import pytest

from tests.rig.services.rest import Rest
from tests.rig.setups.apis import Api


@pytest.fixture
def rest():
    with Rest() as server:
        yield server


@pytest.fixture
async def serve(tmp_path, rest):
    """Serves a document, or the text of one, with `rest` as its server and with no prefix."""
    async with contextlib.AsyncExitStack() as stack:

        async def serve(document=None, name="api.json", **entry):
            text = document if isinstance(document, str) else json.dumps(document)
            (tmp_path / name).write_text(text)
            entry = {"openapi": name, "url": rest.url, "prefix": ""} | entry
            (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"api": entry}}))
            return await stack.enter_async_context(Api(tmp_path / "mcp.json"))

        yield serve
