"""The docs' tables of routes and metrics agree with what a running bridge serves."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.rig import ROOT


def rows(page, first_cell):
    """The cells of each table row on a reference page whose first cell matches the pattern."""
    text = (ROOT / "docs/reference" / page).read_text()
    found = re.findall(rf"^\| (`{first_cell}.*)\|$", text, re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")] for row in found]


def names(cell):
    return set(re.findall(r"`([^`]+)`", cell))


@pytest.fixture(scope="module")
async def bridge(module_rig):
    module_rig.worker(ROOT / "examples/tools.py")
    return await module_rig.bridge().offers("greet")


async def test_the_table_of_routes(bridge):
    served = {
        f"{method.upper()} {path}": (
            route["x-needs"],
            {each["name"] for each in route["parameters"] if each["in"] == "query"},
        )
        for path, routes in (await bridge.get("/admin/openapi.json")).json()["paths"].items()
        for method, route in routes.items()
    }
    documented = {
        route.strip("`"): (needs, names(query))
        for route, needs, _, query in rows("admin-api.md", "[A-Z]+ /")
    }
    assert documented == served


async def test_the_tables_of_metrics(bridge):
    await bridge.call("greet", {"name": "Ada"})
    families = list(text_string_to_metric_families((await bridge.get("/metrics")).text))
    served = {each.name + "_total" * (each.type == "counter"): each for each in families}
    documented = {name.strip("`"): rest for name, *rest in rows("metrics.md", "toolbus_")}
    assert documented.keys() == served.keys()
    for name, (kind, labels, _) in documented.items():
        assert kind == served[name].type, name
        for sample in served[name].samples:
            assert sample.labels.keys() - {"le"} == names(labels), name
