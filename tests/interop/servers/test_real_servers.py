"""Real servers give the same definitions and results through the bus as they do directly.

The bus may add a prefix to names, its `_meta`, and its own wording of a schema violation. A
2026-07-28 client also gets the fields that its revision requires of every result.
"""

import base64
import contextlib
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

import mcp_types as types
import pytest
from mcp import Client, MCPError, StdioServerParameters
from pydantic import TypeAdapter

from tests.rig import ROOT, error_kind, program, rpc, wait_for

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

FIXTURES = ROOT / "tests/interop/fixtures"
OLDER, NEWER = "2025-11-25", "2026-07-28"
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
NOT_CALLED = {
    "gzip-file-as-resource",  # It fetches from the network.
    "get-env",  # Each launcher has its own idea of a minimal environment.
    "toggle-simulated-logging",  # These two start random messages.
    "toggle-subscriber-updates",
    "simulate-research-query",  # Directly it runs only as a task; see test_tasks_and_roots.py.
}
GIT = {
    f"GIT_{who}_{key}": value
    for who in ("AUTHOR", "COMMITTER")
    for key, value in {
        "NAME": "Ada",
        "EMAIL": "ada@example.invalid",
        "DATE": "1700000000 +0000",
    }.items()
} | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass
class Step:
    method: str
    params: dict
    breaks_schema: bool = False


def call(tool, /, **arguments):
    return Step("tools/call", {"name": tool, "arguments": arguments})


def invalid(tool, /, **arguments):
    return Step("tools/call", {"name": tool, "arguments": arguments}, breaks_schema=True)


def prompt(name, /, **arguments):
    return Step("prompts/get", {"name": name, "arguments": arguments})


def read(uri):
    return Step("resources/read", {"uri": uri})


def complete(ref, name, value, **known):
    argument = {"name": name, "value": value}
    return Step(
        "completion/complete", {"ref": ref, "argument": argument, "context": {"arguments": known}}
    )


def everything_steps(_):
    team = {"type": "ref/prompt", "name": "completable-prompt"}
    template = {"type": "ref/resource", "uri": "demo://resource/dynamic/text/{resourceId}"}
    return [
        call("echo", message='\u00e9 \U0001f600 "quoted"\n\u2028\x00'),
        call("echo", message="x" * 2_000_000),
        call("get-sum", a=0.1, b=2**53),
        call("get-annotated-message", messageType="error", includeImage=True),
        call("get-resource-links", count=4),
        call("get-resource-reference", resourceType="Blob", resourceId=2),
        call("get-resource-reference", resourceId=-1),
        call("get-structured-content", location="Chicago"),
        call("get-tiny-image"),
        call("trigger-long-running-operation", duration=0.2, steps=2),
        call("trigger-elicitation-request"),
        call("trigger-url-elicitation", url="https://example.invalid/a", elicitationId="a"),
        call("trigger-sampling-request", prompt="Why?", maxTokens=5),
        call("get-roots-list"),
        invalid("echo"),
        invalid("get-sum", a="one", b=2),
        prompt("simple-prompt"),
        prompt("args-prompt", city="Z\u00fcrich"),
        prompt("args-prompt"),
        prompt("completable-prompt", department="Sales", name="Eve"),
        prompt("resource-prompt", resourceType="Text", resourceId="3"),
        prompt("resource-prompt", resourceType="Film", resourceId="3"),
        read("demo://resource/static/document/features.md"),
        read("demo://resource/dynamic/text/7"),
        read("demo://resource/dynamic/blob/7"),
        read("demo://resource/dynamic/text/seven"),
        complete(team, "department", "S"),
        complete(team, "name", "", department="Sales"),
        complete(template, "resourceId", "3"),
    ]


def filesystem_steps(folder):
    notes, new = str(folder / "work/notes.txt"), str(folder / "work/made/n\u00e9w.txt")
    work = str(folder / "work")
    return [
        call("list_allowed_directories"),
        call("read_file", path=notes),
        call("read_text_file", path=notes, tail=1),
        call("read_media_file", path=f"{work}/dot.png"),
        call("read_multiple_files", paths=[notes, f"{work}/missing"]),
        call("create_directory", path=f"{work}/made"),
        call("write_file", path=new, content="one\r\ntwo\n"),
        call("edit_file", path=new, edits=[{"oldText": "two", "newText": "three"}]),
        call("edit_file", path=new, edits=[{"oldText": "absent", "newText": ""}]),
        call("move_file", source=new, destination=f"{work}/moved.txt"),
        call("read_text_file", path=f"{work}/moved.txt"),
        call("list_directory", path=work),
        call("list_directory_with_sizes", path=work, sortBy="name"),
        call("directory_tree", path=work, excludePatterns=[".git"]),
        call("search_files", path=work, pattern="*.txt"),
        call("get_file_info", path=str(folder / "untouched.txt")),
        call("read_text_file", path=f"{work}/missing"),
        call("read_text_file", path=str(folder.parent / "mcp.json")),
        invalid("write_file", path=new),
    ]


def git_steps(folder):
    def git(verb, **arguments):
        return call(f"git_{verb}", repo_path=str(folder / "work"), **arguments)

    return [
        git("status"),
        git("diff_unstaged"),
        git("add", files=["notes.txt"]),
        git("reset"),
        git("create_branch", branch_name="next"),
        git("checkout", branch_name="next"),
        git("add", files=["notes.txt"]),
        git("diff_staged"),
        git("commit", message="Add a line"),
        git("diff", target="main"),
        git("log"),
        git("show", revision="HEAD"),
        git("branch", branch_type="local"),
        git("checkout", branch_name="missing"),
        call("git_status", repo_path=str(folder)),
        invalid("git_status"),
    ]


def time_steps(_):
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Kathmandu"}
    return [
        call("get_current_time", timezone="Asia/Tokyo"),
        call("get_current_time", timezone="Nowhere/Land"),
        call("convert_time", time="12:00", **zones),
        call("convert_time", time="25:00", **zones),
        invalid("convert_time", time=12, **zones),
    ]


STEPS = {
    "everything": everything_steps,
    "filesystem": filesystem_steps,
    "git": git_steps,
    "time": time_steps,
}


def start_afresh(folder):
    """The same files and the same commit, for each run of steps that change them."""
    work = folder / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    (work / "notes.txt").write_text("first\n")
    (work / "dot.png").write_bytes(base64.b64decode("iVBORw0KGgo="))
    for args in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Start"]):
        subprocess.run([program("git"), *args], cwd=work, env=GIT, check=True, capture_output=True)
    (work / "notes.txt").write_text("first\nsecond \u00e9\n")


@pytest.fixture(scope="module")
def folder(module_rig):
    folder = (module_rig.folder / "files").resolve()
    folder.mkdir()
    (folder / "untouched.txt").write_text("Its times stay as they are.")
    start_afresh(folder)
    return folder


@pytest.fixture(scope="module")
def entries(folder):
    def entry(name, *args, **env):
        return {"command": program(f"mcp-server-{name}"), "args": list(args), "env": env}

    clock = f"--require {json.dumps(str(FIXTURES / 'stopped_clock.cjs'))}"
    return {
        "everything": entry("everything", "stdio", NODE_OPTIONS=clock),
        "filesystem": entry("filesystem", str(folder)),
        "git": entry("git", "--repository", str(folder / "work"), **GIT),
        "time": entry("time", "--local-timezone=UTC"),
    }


@pytest.fixture(scope="module")
async def bridge(module_rig, entries):
    module_rig.worker(module_rig.write("mcp.json", {"mcpServers": entries}))
    some = ["everything_get-roots-list", "filesystem_read_file", "git_git_log", "time_convert_time"]
    bridge = await module_rig.bridge().offers(*some)

    async def lists_the_rest():
        lists = [
            (await rpc(bridge.url, method, {}))["result"][key] for method, key in LISTS.items()
        ]
        return all(lists)

    await wait_for(lists_the_rest)
    return bridge


@contextlib.asynccontextmanager
async def connect(server, protocol, folder):
    """Gives a function that sends a request, answers questions, and returns the raw response."""
    asked = []

    def answering(answer):
        async def respond(context, params=None):
            if params:  # A server may ask for roots at any time, and remember them.
                asked.append(params.model_dump(by_alias=True, exclude_none=True, exclude={"meta"}))
            return answer

        return respond

    because = types.TextContent(text="Because.")
    answers = {
        "elicitation/create": types.ElicitResult(action="accept", content={"name": "Ada"}),
        "sampling/createMessage": types.CreateMessageResult(
            role="assistant", content=because, model="none"
        ),
        "roots/list": types.ListRootsResult(roots=[types.Root(uri=folder.as_uri())]),
    }
    callbacks = {method: answering(answer) for method, answer in answers.items()}

    async def answer(question):
        params = TypeAdapter(types.InputRequest).validate_python(question).params
        is_roots = question["method"] == "roots/list"
        found = await callbacks[question["method"]](None, None if is_roots else params)
        return found.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def rounds(method, params):
        again = {}
        while True:
            request = types.Request[dict, str](method=method, params=params | again)
            result = await client.session.send_request(request, TypeAdapter(dict))
            if result.get("resultType") != "input_required":
                return result
            questions = result.get("inputRequests", {})
            again = {key: result[key] for key in result.keys() & {"requestState"}}
            again["inputResponses"] = {key: await answer(each) for key, each in questions.items()}

    async def send(method, params):
        asked.clear()
        try:
            response = {"result": await rounds(method, params)}
        except MCPError as error:
            response = {"error": error.error.model_dump(exclude_none=True)}
        return response | {"asked": list(asked)}

    # With these callbacks it declares what a worker does, and servers list tools by that.
    async with Client(
        server,
        mode="legacy" if protocol == OLDER else "auto",
        elicitation_callback=callbacks["elicitation/create"],
        sampling_callback=callbacks["sampling/createMessage"],
        list_roots_callback=callbacks["roots/list"],
    ) as client:
        assert client.protocol_version == protocol
        yield send


async def definitions(send, method):
    items, params = [], {}
    while True:
        response = await send(method, params)
        if response.get("error", {}).get("code") == types.METHOD_NOT_FOUND:
            return []
        items += response["result"][LISTS[method]]
        if not (cursor := response["result"].get("nextCursor")):
            return items
        params = {"cursor": cursor}


@pytest.fixture(scope="module")
async def direct(entries, folder):
    """For each server, its lists and its response to each step."""
    found = {}
    for name, entry in entries.items():
        start_afresh(folder)
        async with connect(StdioServerParameters(**entry), OLDER, folder) as send:
            responses = [await send(step.method, step.params) for step in STEPS[name](folder)]
            found[name] = {method: await definitions(send, method) for method in LISTS}
        found[name]["responses"] = responses
    return found


def prefixed(server, params):
    if "ref" in params:
        return params | {"ref": prefixed(server, params["ref"])}
    return params | {"name": f"{server}_{params['name']}"} if "name" in params else params


def without_additions(response, protocol):
    result = dict(response.get("result", {}))
    meta = dict(result.pop("_meta", {}))
    meta.pop("toolbus/call", None)
    if protocol == NEWER:
        meta.pop("io.modelcontextprotocol/serverInfo", None)
        for key in ("resultType", "ttlMs", "cacheScope"):
            result.pop(key, None)
    result |= {"_meta": meta} if meta else {}
    return response | {"result": result} if "result" in response else response


def comparable(step, response):
    # As text, since Python holds 1, 1.0 and True to be equal.
    words = json.dumps(response, sort_keys=True, indent=1)
    if step.params.get("name") in ("get_current_time", "convert_time"):
        words = re.sub(r"\d{4}-\d\d-\d\d|\b[A-Z][a-z]+day\b", "(today)", words)
    if step.params.get("name") == "get_current_time":
        words = re.sub(r"T\d\d:\d\d:\d\d", "(now)", words)
    return words


@pytest.mark.parametrize("protocol", [OLDER, NEWER])
@pytest.mark.parametrize("method", LISTS)
async def test_the_same_definitions(bridge, direct, folder, method, protocol):
    has_prefix = method in ("tools/list", "prompts/list")
    expected = [
        prefixed(server, each) if has_prefix else each
        for server, found in direct.items()
        for each in found[method]
    ]
    # Through the bus, no tool needs a task.
    expected = json.loads(
        json.dumps(expected).replace('Support": "required"', 'Support": "forbidden"')
    )
    async with connect(bridge.url, protocol, folder) as send:
        listed = await definitions(send, method)
    assert expected
    assert sorted(listed, key=lambda d: d["name"]) == sorted(expected, key=lambda d: d["name"])


@pytest.mark.parametrize("protocol", [OLDER, NEWER])
@pytest.mark.parametrize("server", STEPS)
async def test_the_same_results(bridge, direct, folder, server, protocol):
    start_afresh(folder)
    differences = []
    async with connect(bridge.url, protocol, folder) as send:
        for step, theirs in zip(STEPS[server](folder), direct[server]["responses"], strict=True):
            ours = await send(step.method, prefixed(server, step.params))
            if step.breaks_schema:
                assert "error" in theirs or theirs["result"]["isError"]
                assert ours["result"]["isError"] and error_kind(ours["result"]) == "validation"
                continue
            pair = comparable(step, theirs), comparable(step, without_additions(ours, protocol))
            if pair[0] != pair[1]:
                differences.append(f"{step!s:.200}\ndirect: {pair[0]:.2000}\nbus: {pair[1]:.2000}")
    assert not differences, "\n\n".join(differences)


@pytest.mark.parametrize("server", STEPS)
def test_the_steps_reach_every_tool_and_prompt_and_most_succeed(direct, folder, server):
    found = direct[server]
    offered = {each["name"] for each in found["tools/list"] + found["prompts/list"]}
    succeeded = {
        step.params.get("name")
        for step, response in zip(STEPS[server](folder), found["responses"], strict=True)
        if "result" in response and not response["result"].get("isError")
    }
    assert offered - succeeded <= NOT_CALLED


async def test_nothing_is_withheld(bridge):
    assert (await bridge.health())["problems"] == []
