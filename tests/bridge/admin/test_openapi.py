"""The OpenAPI description is valid and whole, and a real answer of every route fits it."""

import inspect
import json
import re

import jsonschema
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from tests.rig import SCRIPTED_BUG, expect_traceback, info, text
from tests.rig.clients import bearer, http_client
from tests.rig.setups.credentials import ENCRYPTION
from toolbus.model.audit import AuditRecord
from toolbus_bridge.admin.api import ROUTES
from toolbus_bridge.admin.openapi import answer_of, describe
from toolbus_bridge.admin.routes.audit import RecordView

CONFIG = """
[callers]
ada = { tokens = ["ada"], roles = ["operator"] }
agent = { tokens = ["agent"], roles = ["agent"] }
[roles]
agent = { tools = ["*"], max_risk = 3 }
[limits.quota]
rate = "1000/s"
[tools]
plain = { limit = "quota", pinned = true }
old = { deprecated = true, sunset = 2999-01-01, replacement = "plain" }
peek = { risk = 2 }
write = { risk = 3 }
checked = { examples = [{ request = "Do it.", arguments = { tag = "a" }, contains = "did" }] }
"""
TOOLS = "plain old peek write checked"
AGENT = bearer("agent")


def test_the_description_is_valid():
    OpenAPIV31SpecValidator(json.loads(json.dumps(describe(ROUTES)))).validate()


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{route.method} {route.path}")
def test_a_route_is_described(route):
    assert route.handler.__doc__
    assert (
        answer_of(route) is str
        or hasattr(answer_of(route), "__struct_fields__")
        or (route.path == "/admin/openapi.json")
    )
    assert 404 in route.errors or "{" not in route.path
    assert 400 in route.errors or not route.body
    read = r'(?:request\.(?:count|flag|choice)|query(?:_params)?\.get)\("(\w+)"'
    assert set(re.findall(read, inspect.getsource(route.handler))) <= route.query.keys()


def test_every_field_of_an_audit_record_is_described():
    assert (*RecordView.__struct_fields__, "safe") == AuditRecord.__struct_fields__


class Described:
    """Asks the admin API, and holds each request and answer to the description that it serves."""

    def __init__(self, http, document):
        self._http, self._document = http, document
        self.succeeded = set()
        # Clients should allow for more fields, but here one that is not described is a fault.
        for schema in document["components"]["schemas"].values():
            if "properties" in schema:
                schema["additionalProperties"] = False

    async def __call__(self, route, name="", status=200, body=None, headers=None, **query):
        method, path = route.split()
        operation = self._document["paths"][path][method.lower()]
        parameters = {each["name"]: each["schema"] for each in operation["parameters"]}
        for key, value in query.items():
            self._check(value, parameters[key])
        if body:
            self._check(body, operation["requestBody"]["content"]["application/json"]["schema"])
        url = re.sub(r"\{\w+\}", name, path)
        response = await self._http.request(method, url, params=query, json=body, headers=headers)
        assert status in (None, response.status_code), response.text
        media = response.headers["content-type"].partition(";")[0]
        answer = response.text if media == "text/plain" else response.json()
        described = operation["responses"][str(response.status_code)]
        self._check(answer, described["content"][media]["schema"])
        if response.is_success:
            self.succeeded.add(route)
        return answer

    def _check(self, value, schema):
        whole = schema | {"components": self._document["components"]}
        jsonschema.Draft202012Validator(whole).validate(value)


async def test_real_answers_fit_the_description(rig):
    expect_traceback(SCRIPTED_BUG)
    rig.config(CONFIG + ENCRYPTION)
    rig.worker("scripted.py", env={"TOOLS": TOOLS})
    bridge = await rig.bridge(token="ada").offers(*TOOLS.split())

    def call(tool, step="ok"):
        return bridge.begin(tool, {"tag": step, "script": {tool: [step]}}, None, AGENT)

    async with http_client(base_url=bridge.base, headers=bridge.headers) as http:
        ask = Described(http, (await http.get("/admin/openapi.json")).json())
        for route in (f"{each.method} {each.path}" for each in ROUTES):
            await ask(route, "nothing", 401, headers=bearer("wrong"))
            is_own = " /own/" in route or " /admin/credentials" in route
            await ask(route, "nothing", None if is_own else 403, headers=AGENT)
            await ask(route, "nothing", None)
        ask.succeeded.clear()

        await call("old")
        replayed, dropped = [info(await call("plain", "bug"))["id"] for _ in range(2)]
        approved, denied = [
            re.search(r"approvals approve (\w+)", text(await call(tool)))[1]
            for tool in ("peek", "write")
        ]
        await ask("POST /admin/approvals/{id}/approve", approved)
        await call("peek")
        await ask("POST /admin/checks/{tool}", "checked", side_effects=True, examples_only=True)
        await ask("PUT /admin/tools/{tool}/limits", "plain", body={"rate": "99/s", "burst": 2})
        await ask("PUT /admin/limits/{name}", "quota", body={"burst": 2})
        await ask("POST /admin/tools/{tool}/pause", "checked", reason="to see")
        running = call("plain", "sleep 60")
        await rig.noted(tag="sleep 60")

        lists = [each.path for each in ROUTES if each.method == "GET" and "{" not in each.path]
        for name in ("crm", "wiki"):
            await ask("PUT /admin/credentials/{name}", name, body={"secret": "s"})
        await ask(f"GET {lists.pop(lists.index('/admin/callers/credentials'))}", caller="ada")
        listed = {path: await ask(f"GET {path}") for path in lists}
        for name in ("approvals", "consents", "pins", "controls", "versions", "workers"):
            assert listed[f"/admin/{name}"][name]
        await ask("GET /admin/audit", since="1h", kind="call", order="oldest", limit=5)
        await ask("GET /admin/tools/{tool}", "plain")
        await ask("GET /admin/calls/{id}", dropped)
        (live,) = (await ask("GET /admin/calls", state="running"))["live"]
        await ask("POST /admin/calls/{id}/cancel", live["id"])
        await running
        running = call("plain", "sleep 61")
        await rig.noted(tag="sleep 61")
        mine = (await ask("GET /own/calls", headers=AGENT))["live"]
        (own,) = (each for each in mine if each["id"] != denied)
        await ask("POST /own/calls/{id}/cancel", own["id"], headers=AGENT)
        await running

        await ask("GET /admin/dead/{id}", replayed)
        await ask("GET /admin/dead/{id}/replay", replayed)
        await ask("POST /admin/dead/{id}/replay", replayed, force=True)
        await ask("DELETE /admin/dead/{id}", dropped)
        await ask("GET /admin/approvals/{id}", denied)
        await ask("POST /admin/approvals/{id}/deny", denied)
        for owner, headers in (("admin", None), ("own", AGENT)):
            asked = re.search(r"approvals approve (\w+)", text(await call("write", "again")))[1]
            await ask(f"POST /{owner}/approvals/{{id}}/withdraw", asked, headers=headers)
        await ask("GET /admin/approvals/{id}", approved)
        await ask("DELETE /admin/consents/{tool}", "peek", caller="agent")
        (pin,) = (await ask("GET /admin/pins/{tool}", "plain"))["accepted"]
        await ask("POST /admin/pins/{tool}/accept", "plain", checksum=pin["checksum"])
        await ask("DELETE /admin/pins/{tool}", "plain")
        await ask("DELETE /admin/limits/{name}", "quota")
        for route in ("POST {}/resume", "POST {}/reset-breaker", "DELETE {}/limits"):
            await ask(route.format("/admin/tools/{tool}"), "plain")
        await ask("DELETE /admin/tools/{tool}/cache", "plain")
        await ask("DELETE /admin/cache")
        await ask("POST /admin/workers/{id}/drain", listed["/admin/workers"]["workers"][0]["id"])
        await ask("DELETE /admin/tools/{tool}", "old")
        await ask("DELETE /admin/credentials/{name}", "crm")
        await ask("DELETE /admin/callers/credentials", caller="ada")
        # Only a real provider lets it succeed, as in tests/interop/servers/test_connecting.py.
        await ask(login := "POST /admin/credentials/{name}/login", "wiki", 404, {"for": None})
    assert ask.succeeded | {login} == {f"{each.method} {each.path}" for each in ROUTES}
