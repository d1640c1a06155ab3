"""What the docs show to users, read from the code. `python -m tests.surface` records what is new.

Whatever can be added without harm has a line of its own, and whatever is required stands in the
line of its function, command or route. So a compatible change only ever adds lines.

It is read as a user would meet it, from a running bus and its commands, so that inner names are
free to change.
"""

import ast
import asyncio
import contextlib
import inspect
import json
import re
import sys
import tempfile
import textwrap
import tomllib
from pathlib import Path

import click
from prometheus_client.parser import text_string_to_metric_families

import toolbus
import toolbus_bridge
import toolbus_workers
from tests.rig import ROOT, Rig, free_port, info
from tests.rig.clients import http_client
from tests.rig.older import OlderClient
from toolbus.config.config_file import Config
from toolbus.model.errors import Kind, SetupError
from toolbus_cli import main, testing
from toolbus_workers.config.servers_file import read_entries

LISTING = ROOT / "tests/surface.txt"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
MADE_BY_US = (toolbus_workers.Context, toolbus_workers.Section, testing.RunningBus, testing.Result)
MADE_BY_US += (toolbus_bridge.ToolCall, toolbus_bridge.Proceed)
"""Users are handed these, so their constructors are not public."""

SHARED_FLAGS = {
    "[client flags]": {"--url", "--token", "--tls-ca", "--tls-cert", "--tls-key"},
    "[broker flags]": {"--nats", "--namespace"},
    "[--config]": {"--config"},
    "[--log-level]": {"--log-level"},
}
"""Many commands take these, so they are described once."""

SERVER_KEYS = """
    allowedTools args blockedTools command cwd deniedTools disabled disabledTools disallowedTools
    enabled enabledTools env env_vars envFile era exclude excludeTools idleTimeout include
    includeTools isActive isolate lazy maxInstances prefix priority rename stateful tools transport
    type
"""
REMOTE_KEYS = "bearer_token_env_var env_http_headers headers httpUrl serverUrl url"
SERVICE_KEYS = {
    "openapi": """
        credentials excludeMethods excludeTags includeMethods includeTags maxResponse openapi tls
    """,
    "grpc": "descriptors grpc",
}
OAUTH_KEYS = "allowInsecureHttp clientId clientSecret issuer resource scopes tokenUrl"
"""An `mcpServers` entry may have a host's own keys too, so nothing can tell which are ours."""
LENIENT_KEYS = {"environment": {"A": "b"}, "timeout": 90, "tool_timeout_sec": 90}
LENIENT_REMOTE_KEYS = {"http_headers": {"A": "b"}}
"""A wrong value for these is ignored, so each has a right one that changes the entry."""
SERVER_GROUPS = "amp.mcpServers context_servers mcp mcp.servers mcp_servers servers"

ANSWERS = {
    "GET /admin/approvals": {"": "unreadable"},
    "GET /admin/audit": {
        "": "cursor end more",
        "records[].": """action adopted arguments arguments_bytes attempts_left_out bridge call_id
            caller cost count decided_by decision hooks kind message method number outcome risk
            seconds served_by served_version time tool trace_id version""",
        "records[].attempts[].": "cost kind reason seconds started tool worker",
        "records[].failures[].": "kind reason tool",
    },
    "GET /admin/calls": {
        "": "cursor finished running waiting warnings",
        "live[].": "limit state until why",
    },
    "GET /admin/calls/{id}": {
        "": "cancelled_by in_audit in_doubt timeline",
        "timeline[].": "evidence",
    },
    "GET /admin/dead": {"": "unreadable"},
    "GET /admin/dead/{id}": {"": "needs_force"},
    "GET /admin/heartbeats": {"": "lost unwatched", "workers[].": "gaps present state"},
    "GET /admin/status": {"": "findings headline healthy level", "findings[].": "advice cause"},
    "GET /admin/tools": {"tools[].": "advice cause health level"},
    "GET /admin/tools/{tool}": {"policy[].": "at by origin overrides source"},
    "GET /admin/workers": {"workers[].": "calls group holds problems state tools weight"},
    "POST /admin/calls/{id}/cancel": {"": "timeline"},
    "POST /admin/tools/{tool}/pause": {"": "unconfirmed"},
}
"""The fields that the docs name, by route and by where in the answer they are."""

UNKNOWN = "qqqq"
"""A name that is like no other, so that the complaint about it lists all the right ones."""


def function(name, callable_):
    signature = inspect.signature(callable_)
    taken = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [p for p in taken if p.default is p.empty and p.kind not in starred]
    is_async = " async" if inspect.iscoroutinefunction(callable_) else ""
    yield f"python {name}{inspect.Signature(required)}{is_async}"
    for number, each in enumerate(taken, 1):
        if each not in required:
            place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" {number}"
            yield f"python {name}: {each}, {each.kind.description}{place}"


def members(name, class_):
    yield f"python {name}" + (" (exception)" if issubclass(class_, Exception) else "")
    if class_ not in MADE_BY_US and (
        "__init__" in vars(class_) or class_.__base__ is not Exception
    ):
        yield from function(name, class_)
    assigned = {
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(class_))))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
    }
    ours = (base for base in class_.__mro__ if base.__module__.startswith("toolbus"))
    declared = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for member in declared | assigned:
        if not member.startswith("_"):
            is_method = inspect.isroutine(value := getattr(class_, member, None))
            full = f"{name}.{member}"
            yield from function(full, value) if is_method else [f"python {full}"]


def exports(path, module):
    for short in module.__all__:
        name, value = f"{path}.{short}", getattr(module, short)
        if inspect.ismodule(value):
            yield from exports(name, value)
        elif inspect.isclass(value):
            yield from members(name, value)
        elif value is testing.toolbus:
            yield from function(f"{name} fixture", next(inspect.unwrap(value)(None, None)))
        elif inspect.isfunction(value):
            yield from function(name, value)
        else:
            yield f"python {name}"


def choices_in(complaint):
    return re.search(r"Choose from: ([^.]+)\.", complaint)[1].split(", ")


def python():
    for module in (toolbus, toolbus_bridge, toolbus_workers, testing):
        yield from exports(module.__name__, module)
    try:
        toolbus_workers.Toolset().tool(**{UNKNOWN: 1})(choices_in)  # Any function will do.
    except SetupError as error:
        keys = choices_in(str(error))
    yield from (f"python toolbus_workers.Toolset.tool setting {key}" for key in keys)


def spelled(parameter):
    return parameter.opts[0] if isinstance(parameter, click.Option) else parameter.name.upper()


def described(parameter, command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    said, name = parameter.to_info_dict(), spelled(parameter)
    kind = "flag" if said.get("is_flag") else parameter.type.name.removesuffix(" range").lower()
    facts = [f"argument {arguments.index(parameter) + 1}"] if parameter in arguments else []
    facts += [kind, *(["repeatable"] if parameter.multiple or parameter.nargs < 0 else [])]
    if said["default"] not in (None, (), "") and said["default"] is not False:
        facts.append(f"default {said['default']}")
    yield f"{name} ({', '.join(facts)})"
    yield from (f"{name} or {other}" for other in (*parameter.opts[1:], *parameter.secondary_opts))
    yield from (f"{name} takes {choice}" for choice in getattr(parameter.type, "choices", ()))
    if parameter.envvar:
        yield f"{name} or ${parameter.envvar}"


def every_command(command=main, name="toolbus"):
    yield name, command
    for short, below in getattr(command, "commands", {}).items():
        yield from every_command(below, f"{name} {short}")


def commands():
    facts = {}
    for name, command in every_command():
        yield " ".join(["cli", name, *(spelled(each) for each in command.params if each.required)])
        shown = (each for each in command.params if not getattr(each, "hidden", False))
        facts[name] = {fact for each in shown for fact in described(each, command)}
    for group, flags in SHARED_FLAGS.items():
        takers = [own for own in facts.values() if flags <= {fact.split()[0] for fact in own}]
        shared = {fact for fact in set.intersection(*takers or [set()]) if fact.split()[0] in flags}
        yield from (f"cli {group}: {fact}" for fact in shared)
        for own in takers:
            own -= shared
            own.add(group)
    yield from (f"cli {name}: {fact}" for name, own in facts.items() for fact in own)


def paths_in(value, path):
    yield path
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from paths_in(inner, f"{path}.{key}")


async def doctors_report(rig, table):
    """What the doctor says of a file that has an unknown key in this table."""
    file = rig.write(f"{table}.toml", f"[{table}]\n{UNKNOWN} = 1")
    return json.loads((await rig.run("doctor", "--json", "--config", file, *rig.options))[1])


async def keys_of(rig, table):
    """The table's name as the docs give it, and its keys. Sections of tables are followed."""
    findings = (await doctors_report(rig, f"{table}.{UNKNOWN}".lstrip(".")))["findings"]
    complaint = next(each["message"] for each in findings if "Choose from" in each["message"])
    if table in ("", "builtin"):
        below = (keys_of(rig, f"{table}.{name}".lstrip(".")) for name in choices_in(complaint))
        return [pair for pairs in await asyncio.gather(*below) for pair in pairs]
    shown = f"{table}.NAME" if f"[{table}.{UNKNOWN}]" in complaint else table
    return [(shown, key) for key in choices_in(complaint)]


async def settings(rig, bridge):
    policy = (await bridge.get("/admin/tools/plain")).json()["policy"]
    defaults = {
        "tools.NAME": {
            each["key"]: each["value"] for each in policy if each["source"] == "default"
        },
        "bus": vars(Config().bus()),
        "bridge": vars(Config().bridge()),
    }
    for table, key in await keys_of(rig, ""):
        default = defaults.get(table, {}).get(key)
        default = f"{1 / default:g}/s" if key == "registration_rate" else default
        yield f"toml [{table}] {key}" + with_default(default)
    for key in inspect.signature(toolbus_workers.Example).parameters:
        yield f"toml [tools.NAME] examples.{key}"
    chain = {"tools": {"a": {"fallback": [{"tool": "b", "rename": {"c": "d"}}]}}}
    Config(sections=chain).policies()  # It refuses a key that it does not know.
    yield "toml [tools.NAME] fallback.tool"
    yield "toml [tools.NAME] fallback.rename"

    report = await doctors_report(rig, UNKNOWN)
    for key in (*report, *(f"findings[].{each}" for each in report["findings"][0])):
        yield f"cli toolbus doctor --json: {key}"


def with_default(value):
    return f" (default {value})" if isinstance(value, str | int | float) and value != "" else ""


def servers(rig):
    """A key is read if an entry is withheld for giving it a value that no key takes."""

    def read(entry):
        (found,) = read_entries(rig.write("mcp.json", {"mcpServers": {"NAME": entry}}))
        return found

    wrong, local, url = [[1.5]], {"command": "server"}, "http://127.0.0.1"
    oauth = {"clientId": "a", "clientSecret": "b", "issuer": url}
    entries = {key: local | {key: wrong} for key in SERVER_KEYS.split()}
    entries |= {key: {"type": "http", "serverUrl": url, key: wrong} for key in REMOTE_KEYS.split()}
    for kind, keys in SERVICE_KEYS.items():
        entries |= {key: {kind: url, key: wrong} for key in keys.split()}
    for key in ("ca", "cert", "key"):
        entries[f"tls.{key}"] = {"openapi": url, "tls": {key: wrong}}
    for key in OAUTH_KEYS.split():
        entries[f"oauth.{key}"] = {"url": url, "oauth": oauth | {key: wrong}}
    usual = read(local)
    for key, entry in entries.items():
        if key.rpartition(".")[2] in getattr(read(entry), "problem", ""):
            field = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key)
            yield f"mcpServers {key}" + with_default(getattr(usual, field, None))
    for entry, keys in ((local, LENIENT_KEYS), ({"url": url}, LENIENT_REMOTE_KEYS)):
        for key, value in keys.items():
            if read(entry | {key: value}) != read(entry):
                yield f"mcpServers {key}"
    for group in SERVER_GROUPS.split():
        if read_entries(rig.write("mcp.json", {group: {"NAME": local}})) == [usual]:
            yield f"mcpServers under the key {group}"


def fields_in(schema, named, path="", mark=""):
    """Each field's path, with its types and the values of an enum. `?` may be left out."""
    options = [
        named[each["$ref"].rpartition("/")[2]] if "$ref" in each else each
        for each in schema.get("anyOf", [schema])
    ]
    types = {each.get("type", "string" if "enum" in each else "any") for each in options}
    yield path, f"{mark} ({' or '.join(sorted(types))})"
    for option in options:
        values = option.get("enum", ())
        if set(values) != {kind.value for kind in Kind}:  # Error kinds have lines of their own.
            yield from ((path, f" can be {value}") for value in values)
        if isinstance(option.get("items"), dict):
            yield from fields_in(option["items"], named, f"{path}[]")
        for name, field in option.get("properties", {}).items():
            is_always_there = name in option["required"] or "default" in field
            inner = f"{path}.{name}".lstrip(".")
            yield from fields_in(field, named, inner, "" if is_always_there else "?")


def admin_route(route, operation, named):
    query = [each for each in operation["parameters"] if each["in"] == "query"]
    required = [f"?{each['name']}" for each in query if each["required"]]
    yield " ".join([f"http {route}", *required, f"({operation['x-needs']})"])
    yield from (f"http {route} ?{each['name']}" for each in query if not each["required"])
    for body in operation.get("requestBody", {}).get("content", {}).values():
        yield from (
            f"http {route} body {path}" for path, _ in fields_in(body["schema"], named) if path
        )
    places = ANSWERS.get(route, {}).items()
    shown = {place + name for place, names in places for name in names.split()}
    (content,) = operation["responses"]["200"]["content"].values()
    for path, fact in fields_in(content["schema"], named):
        if path in shown:
            yield f"http {route} answer.{path}{fact}"


async def routes(bridge):
    description = (await bridge.get("/admin/openapi.json")).json()
    named = description["components"]["schemas"]
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            for line in admin_route(f"{method.upper()} {path}", operation, named):
                yield line
    for path in ("/healthz", "/readyz", "/ui"):
        if not (await bridge.get(path)).is_error:
            yield f"http GET {path}"
    client = await OlderClient.of(bridge)
    async with http_client(headers=client.headers) as http:
        for method in ("GET", "POST", "DELETE"):
            async with http.stream(method, bridge.url, json=client.request("ping", {})) as response:
                if response.is_success:
                    yield f"http {method} /mcp"


async def results_and_metrics(bridge):
    meta = {"toolbus/idempotency-key": "k", "traceparent": f"00-{'1' * 32}-{'1' * 16}-01"}
    batch = {"toolbus/batch": True}
    for tool, given in (("old", meta), ("old", meta), ("busy", batch), ("slow", {})):
        for path in paths_in(info(await bridge.call(tool, {}, given)), "_meta toolbus/call"):
            yield path
    for family in text_string_to_metric_families((await bridge.get("/metrics")).text):
        name = family.name + ("_total" if family.type == "counter" else "")
        assert family.samples, f"surface_tools.py gives {name} no sample, so its labels do not show"
        labels = sorted(family.samples[0].labels.keys() - {"le"})
        yield f"metric {name}{{{','.join(labels)}}} ({family.type})"


async def search_mode(rig):
    """This bridge also has an issuer, without which it would not say where to log in."""
    issuer = (
        f'[jwt]\nissuer = "http://127.0.0.1:{free_port()}"\naudience = "http://127.0.0.1/mcp"\n'
    )
    file = rig.write("search.toml", issuer + '[callers.ann]\ntokens = ["ann"]')
    bridge = await rig.bridge("--search-mode", "--config", file, token="ann").offers()
    for name, listing in (await bridge.tools()).items():
        schema = listing["inputSchema"]
        yield f"search-mode {name}({', '.join(schema['required'])})"
        for each in schema["properties"].keys() - schema["required"]:
            yield f"search-mode {name}: {each}"
    for end in ("", "/mcp"):
        if (await bridge.get(path := f"/.well-known/oauth-protected-resource{end}")).is_success:
            yield f"http GET {path}"


def words():
    for package in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        for file in (ROOT / package).rglob("*.py"):
            yield from (f"_meta {k}" for k in re.findall(r'"(toolbus/[a-z-]+)"', file.read_text()))
    yield from (f"error {kind.value}" for kind in Kind)
    yield from (f"extra {name}" for name in PROJECT["project"]["optional-dependencies"])


async def current(rig):
    rig.worker("observed/surface_tools.py")
    bridge = await rig.bridge().offers("plain", "old", "busy", "slow")
    lines = {*python(), *commands(), *servers(rig), *words()}
    for part in (
        settings(rig, bridge),
        routes(bridge),
        results_and_metrics(bridge),
        search_mode(rig),
    ):
        lines |= {line async for line in part}
    return lines


def recorded():
    return set(LISTING.read_text().splitlines())


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(None),
        Rig(Path(folder)) as rig,
    ):
        now = asyncio.run(current(rig))
    before = recorded() if LISTING.exists() else set()
    LISTING.write_text("".join(f"{line}\n" for line in sorted(now | before)))
    print(*(f"+ {line}\n" for line in sorted(now - before)), sep="", end="")
    if gone := sorted(before - now):
        sys.exit("\n".join(["These lines stay, since users rely on them. Put them back:", *gone]))
