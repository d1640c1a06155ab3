"""The public surface, read from the code. `python -m tests.surface` records what is new of it.

Whatever can be added without harm has a line of its own, and whatever is required stands in the
line of its function, command or route. So a compatible change only ever adds lines.
"""

import ast
import contextlib
import inspect
import logging
import re
import sys
import tempfile
import textwrap
import tomllib
from pathlib import Path
from unittest import mock

import click
import httpx2
import msgspec

import toolbus
import toolbus_workers
from toolbus.config import config_file, values
from toolbus.model import policy
from toolbus.model.errors import Kind
from toolbus_bridge.admin import api, console
from toolbus_bridge.http import routes
from toolbus_bridge.mcp.search_listings import LISTINGS
from toolbus_bridge.model import results
from toolbus_bridge.operations.metrics import prometheus
from toolbus_cli import main, testing
from toolbus_cli.broker import free_port, local_broker
from toolbus_cli.doctor import config as doctor
from toolbus_cli.doctor.report import Area
from toolbus_workers import builtin
from toolbus_workers.config import entry, servers_file

ROOT = Path(__file__).parent.parent
LISTING = ROOT / "tests/surface.txt"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
MADE_BY_US = (toolbus_workers.Context, toolbus_workers.Section, testing.RunningBus, testing.Result)
"""Users are handed these, so their constructors are not public."""


def defaults(record):
    """The plain defaults of a dataclass or a struct."""
    given = {name: each.default for name, each in inspect.signature(record).parameters.items()}
    return {name: each for name, each in given.items() if isinstance(each, str | int | float)}


def function(name, callable_):
    taken = [p for p in inspect.signature(callable_).parameters.values() if p.name != "self"]
    starred = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    required = [p.name for p in taken if p.default is p.empty and p.kind not in starred]
    is_async = " async" if inspect.iscoroutinefunction(callable_) else ""
    yield f"python {name}({', '.join(required)}){is_async}"
    for number, each in enumerate(taken, 1):
        place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" {number}"
        default = "" if each.default is each.empty else f"={each.default!r}"
        spelled = f"{starred.get(each.kind, '')}{each.name}{default}"
        yield f"python {name}: {spelled}, {each.kind.description}{place}"


def members(name, class_):
    yield f"python {name} extends {class_.__base__.__name__}"
    if class_ not in MADE_BY_US and (
        "__init__" in vars(class_) or class_.__base__ is not Exception
    ):
        yield from function(name, class_)
    assigned = {
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(class_))))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
    }
    for member in {*vars(class_), *inspect.get_annotations(class_), *assigned}:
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


def python():
    for module in (toolbus, toolbus_workers, testing):
        yield from exports(module.__name__, module)
    with tables_read() as tables:
        toolbus_workers.Toolset().tool(defaults)  # Any function will do.
    yield from (f"python toolbus_workers.Toolset.tool setting {key}" for key in tables[0][1])


def commands(command=main, name="toolbus"):
    def spelled(each):
        return each.opts[0] if isinstance(each, click.Option) else each.name.upper()

    required = [spelled(each) for each in command.params if each.required]
    yield " ".join(["cli", name, *required])
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        info = each.to_info_dict()
        kind = "flag" if info.get("is_flag") else each.type.name.removesuffix(" range").lower()
        facts = [f"argument {arguments.index(each) + 1}"] if each in arguments else []
        facts += [kind, *(["repeatable"] if each.multiple or each.nargs < 0 else [])]
        if info["default"] not in (None, (), "") and info["default"] is not False:
            facts.append(f"default {info['default']}")
        head = f"cli {name}: {spelled(each)}"
        yield f"{head} ({', '.join(facts)})"
        yield from (f"{head} or {other}" for other in (*each.opts[1:], *each.secondary_opts))
        yield from (f"{head} takes {choice}" for choice in getattr(each.type, "choices", ()))
        if each.envvar:
            yield f"{head} or ${each.envvar}"
    for short, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{name} {short}")


@contextlib.contextmanager
def tables_read():
    """Gives, for each table of settings that was read in the block, its place and its keys."""
    tables, read = [], values.read_table

    def noting(table, readers, where):
        tables.append((where, list(readers)))
        return read(table, readers, where)

    with mock.patch.object(values, "read_table", noting):
        yield tables


def settings():
    known = {
        "tools.name": defaults(policy.Policy),
        "bus": defaults(config_file.BusSettings),
        "bridge": defaults(config_file.BridgeSettings),
    }
    for section in config_file.SECTIONS:
        # Whether a section is a table of settings or of named tables shows in how it is read.
        with tables_read() as tables:
            for name in builtin.FAMILIES if section == "builtin" else ["name"]:
                given = config_file.Config(sections={section: {name: {}}})
                with mock.patch.object(config_file.Config, "load", return_value=given):
                    doctor.check(Area("config"), None, is_worker=False)
        found = {
            (match[1], key)
            for where, keys in tables
            if (match := re.search(rf"\[({section}(\.\w+)?)\]$", where))
            for key in keys
        }
        assert found, f"nothing reads [{section}]"
        for table, key in found:
            default = known.get(table, {}).get(key, "")
            default = f"{1 / default:g}/s" if default and key.endswith("rate") else default
            shown = table.replace(".name", ".NAME")
            yield f"toml [{shown}] {key}" + ("" if default == "" else f" (default {default})")
    for key, record in (("examples", toolbus_workers.Example), ("fallback", policy.Fallback)):
        yield from (f"toml [tools.NAME] {key}.{field}" for field in record.__struct_fields__)


def servers():
    keys, table = set(), servers_file._Table
    with (
        tables_read() as tables,
        mock.patch.object(table, "get", autospec=True, side_effect=table.get) as get,
    ):
        oauth = {"clientId": "a", "clientSecret": "b", "issuer": "http://127.0.0.1"}
        # These are read only where an entry has them.
        lists = ("include", "exclude", "includeTools", "excludeTools", "disabledTools", "tools")
        local = {"command": "server", "disabled": False, "enabled": True} | dict.fromkeys(
            lists, "a"
        )
        path = ROOT / "mcp.json"
        for given in (local, {"url": "http://127.0.0.1", "oauth": oauth}):
            servers_file._entry("name", table(given, "", path), servers_file.HostSettings(path, {}))
    keys.update(*(call.args[3:] for call in get.call_args_list), *(each[1] for each in tables))
    keys.update(f"oauth.{field.encode_name}" for field in msgspec.structs.fields(entry.OAuth))
    for key in keys:
        default = defaults(entry.ServerEntry).get(servers_file._FIELDS.get(key, key), "")
        yield f"mcpServers {key}" + ("" if default == "" else f" (default {default})")


def fields_in(schema, named, path):
    """Each field of an answer with its types, and each value of an enum. `?` may be left out."""
    options = [
        named[each["$ref"].rpartition("/")[2]] if "$ref" in each else each
        for each in schema.get("anyOf", [schema])
    ]
    types = {each.get("type", "string" if "enum" in each else "any") for each in options}
    yield f"{path} ({' or '.join(sorted(types))})"
    for option in options:
        if option.get("title") != Kind.__name__:  # Error kinds have lines of their own.
            yield from (f"{path} can be {value}" for value in option.get("enum", ()))
        for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
            if isinstance(option.get(key), dict):
                yield from fields_in(option[key], named, path + suffix)
        for name, field in option.get("properties", {}).items():
            is_always_there = name in option["required"] or "default" in field
            yield from fields_in(field, named, f"{path}.{name}{'' if is_always_there else '?'}")


def admin_routes():
    described = api.describe(api.ROUTES)
    named = described["components"]["schemas"]
    yield from fields_in(named["Refusal"], named, "http /admin refusal")
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            route = f"http {method.upper()} {path}"
            query = [each for each in operation["parameters"] if each["in"] == "query"]
            required = [f"?{each['name']}" for each in query if each["required"]]
            yield " ".join([route, *required, f"({operation['x-needs']})"])
            yield from (f"{route} ?{each['name']}" for each in query)
            (content,) = operation["responses"]["200"]["content"].values()
            yield from fields_in(content["schema"], named, f"{route} answer")
    for route in api.ROUTES:
        for field in msgspec.structs.fields(route.body) if route.body else ():
            yield f"http {route.method} {route.path} body {field.encode_name}"


def paths_in(value, path):
    yield path
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from paths_in(inner, f"{path}.{key}")


def of_a_running_bus():
    tools = toolbus_workers.Toolset()

    @tools.tool(sunset="2999-01-01", replacement="busy")
    def old(ctx: toolbus_workers.Context) -> None:
        """Has a cost."""
        ctx.add_cost(1)

    @tools.tool(retries=0)
    def busy() -> None:
        """Refuses."""
        raise toolbus.RateLimitError(retry_after=1)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(testing._in_thread(local_broker(port := free_port(), None)))
        files = mock.Mock(mktemp=lambda _: folder)
        fixture = contextlib.contextmanager(inspect.unwrap(testing.toolbus))
        bus = stack.enter_context(fixture(f"nats://127.0.0.1:{port}", files))(tools)
        for tool in ("old", "busy"):
            ours = bus.call(tool).raw["_meta"]["toolbus/call"]
            yield from paths_in(ours, "_meta toolbus/call")
        base = bus.url.removesuffix("/mcp")
        http = stack.enter_context(httpx2.Client(base_url=base, trust_env=False, verify=False))
        for path in (*routes.PUBLIC, console.HOME):
            # What lies below the console's address is its own.
            yield from [] if path.startswith(f"{console.HOME}/") else [f"http GET {path}"]
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
        hello["clientInfo"] = {"name": "test", "version": "1"}
        headers = {"Accept": "application/json, text/event-stream"}
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        began = http.post("/mcp", headers=headers, json=message)
        headers["Mcp-Session-Id"] = began.headers["Mcp-Session-Id"]
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
            with http.stream(method, "/mcp", headers=headers, json=message) as response:
                yield from [f"http {method} /mcp"] if response.is_success else []
        # The text leaves out the labels of a metric that has no sample yet.
        with mock.patch.object(prometheus, "_Figures", wraps=prometheus._Figures) as figures:
            http.get("/metrics").raise_for_status()
        for family in figures.call_args.args[0]:
            name = family.name + ("_total" if family.kind == "counter" else "")
            yield f"metric {name}{{{','.join(family.labels)}}} ({family.kind})"


def words():
    for package in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        for file in (ROOT / package).rglob("*.py"):
            yield from (f"_meta {k}" for k in re.findall(r'"(toolbus/[a-z-]+)"', file.read_text()))
    traced = mock.Mock(trace={"traceparent": f"00-{'1' * 32}-{'1' * 16}-01"})
    yield from paths_in(results.identify(traced), "_meta toolbus/call")
    yield from (f"error {kind.value}" for kind in Kind)
    yield from (f"extra {name}" for name in PROJECT["project"]["optional-dependencies"])
    for name, listing in LISTINGS.items():
        schema = listing["inputSchema"]
        yield f"search-mode {name}({', '.join(schema['required'])})"
        yield from (f"search-mode {name}: {each}" for each in schema["properties"])


def current():
    parts = (python, commands, settings, servers, admin_routes, of_a_running_bus, words)
    return {line for part in parts for line in part()}


def recorded():
    return set(LISTING.read_text().splitlines())


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    now, before = current(), recorded() if LISTING.exists() else set()
    LISTING.write_text("".join(f"{line}\n" for line in sorted(now | before)))
    print(*(f"+ {line}\n" for line in sorted(now - before)), sep="", end="")
    if gone := sorted(before - now):
        sys.exit("\n".join(["These lines stay, since users rely on them. Put them back:", *gone]))
