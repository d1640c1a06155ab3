"""A real Prometheus, with the files of deploy/, scrapes two bridges of a bus that has faults."""

import asyncio
import json
import re
import shutil
import subprocess
import time
from collections import Counter
from string import Template

import httpx2
import pytest
import yaml

from tests.rig import ROOT, Process, error_kind, free_port, program, wait_for
from tests.rig.clients import TASKS, http_client
from tests.rig.setups.faults import HEALTHY, NO_WORKER, OPEN_BREAKER, stage_faults

SHIPPED = ROOT / "deploy/prometheus"
RULES = yaml.safe_load((SHIPPED / "alerts.yml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/toolbus.json").read_text())
RUNBOOK = (ROOT / "docs/guides/runbook.md").read_text()
# What Grafana would fill in, with steps that suit a scrape every 2 s.
VARIABLES = {"job": "toolbus", "tool": ".*"}
VARIABLES |= {"__range": "3600s", "__interval": "4s", "__rate_interval": "1m"}
OPERATOR, SCRAPER = "operator-token-0123456789", "scraper-token-0123456789"
CONFIG = f"""
slow = {{ timeout = "0.1s", idempotent = true, retries = 2, backoff = "0.01s" }}
[roles.scraper]
metrics = true
[callers]
prometheus = {{ tokens = ["{SCRAPER}"], roles = ["scraper"] }}
kim = {{ tokens = ["{OPERATOR}"], roles = ["operator"] }}
"""


class Prometheus(Process):
    def __init__(self, folder, bridges):
        shutil.copytree(SHIPPED, folder)
        config = yaml.safe_load((file := folder / "prometheus.yml").read_text())
        config["global"] |= {"scrape_interval": "2s", "evaluation_interval": "2s"}
        targets = [f"127.0.0.1:{bridge.port}" for bridge in bridges]
        config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
        file.write_text(yaml.safe_dump(config))
        (folder / "token").write_text(SCRAPER)
        self.address = f"127.0.0.1:{free_port()}"
        flags = [f"--config.file={file}", f"--web.listen-address={self.address}"]
        super().__init__([program("prometheus"), *flags], folder / "log", cwd=folder)

    async def ask(self, path, **params):
        assert self.is_running, self.log
        try:
            async with http_client() as http:
                response = await http.get(f"http://{self.address}/api/v1/{path}", params=params)
        except httpx2.ConnectError:
            return None
        assert response.status_code in (200, 503), response.text
        return response.json()["data"] if response.is_success else None

    async def values(self, query, *labels):
        found = (await self.ask("query", query=query) or {}).get("result", [])
        return {tuple(map(each["metric"].get, labels)): float(each["value"][1]) for each in found}

    async def shows(self, expected, query, *labels):
        async def has_caught_up():
            print(found := await self.values(query, *labels))
            return found == expected

        print(query)
        await wait_for(has_caught_up)

    async def points(self, target):
        """What a panel's query gives: for a graph, over the last minute."""
        if target["instant"]:
            return list((await self.values(filled(target), "tool")).values())
        now, step = time.time(), VARIABLES["__interval"]
        found = await self.ask(
            "query_range", query=filled(target), start=now - 60, end=now, step=step
        )
        return [float(value) for each in found["result"] for _, value in each["values"]]


def filled(target, **chosen):
    return Template(target["expr"]).substitute(VARIABLES | chosen)


def query_of(title, target=0, **chosen):
    (panel,) = (each for each in DASHBOARD["panels"] if each["title"] == title)
    return filled(panel["targets"][target], **chosen)


def promtool(*args, stdin=None):
    command = [program("promtool"), *args]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", SHIPPED / "alerts.test.yml")
    groups = yaml.safe_load((SHIPPED / "alerts.test.yml").read_text())["tests"]
    cases = [case for group in groups for case in group["alert_rule_test"]]
    tested = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert tested == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


# What two bridges have counted of one event, a figure each 30 s. `first` has run for longer.
ONE_EVENT = {
    "scraped in the same bar": ("0x3 1x8", "0x3 1x8"),
    "the second is scraped in the next bar": ("0x3 1x8", "0x4 1x7"),
    "the first is scraped in the next bar": ("0x4 1x7", "0x3 1x8"),
    "the first has stopped": ("0x2 stale", "0x7 1x4"),
    "the first stops within the bar": ("0x2 1 stale", "0x2 1x9"),
    "the first has lost the broker": ("0x12", "0x7 1x4"),
}


@pytest.mark.parametrize(
    ("title", "target", "counter"),
    [
        ("Registrations and heartbeats", 0, "toolbus_registrations_total"),
        ("Registrations and heartbeats", 1, "toolbus_missed_heartbeats_total"),
        ("Definition changes", 0, "toolbus_definition_changes_total"),
    ],
)
def test_an_event_that_every_bridge_counts_is_drawn_once(tmp_path, title, target, counter):
    def scrapes(instance, counts, started, is_connected):
        def steady(value):
            return re.sub(r"\b[01](?=x| )", str(value), counts)

        series = {counter: counts, "toolbus_start_timestamp_seconds": steady(started)}
        series |= {"up": steady(1), "toolbus_broker_connected": steady(int(is_connected))}
        labels = f'{{job="toolbus", instance="{instance}"}}'
        return [{"series": name + labels, "values": values} for name, values in series.items()]

    bars = f"sum(sum_over_time(({query_of(title, target, __interval='1m')})[5m:1m]))"
    drawn_once = {"expr": bars, "eval_time": "6m", "exp_samples": [{"labels": "{}", "value": 1}]}
    tests = [
        {
            "name": name,
            "interval": "30s",
            "input_series": scrapes("first", first, 100, "lost the broker" not in name)
            + scrapes("second", second, 200, True),
            "promql_expr_test": [drawn_once],
        }
        for name, (first, second) in ONE_EVENT.items()
    ]
    (file := tmp_path / "tests.yml").write_text(json.dumps({"tests": tests}))
    promtool("test", "rules", file)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_links_to_its_entry_in_the_runbook(rule):
    page, anchor = rule["annotations"]["runbook_url"].split("#")
    entries = [each.split("\n", 1) for each in (ROOT / page).read_text().split("\n## ")]
    assert (
        rule["alert"] in {title.lower().replace(" ", "-"): text for title, text in entries}[anchor]
    )


async def test_the_runbooks_commands_exist(rig):
    for command in set(re.findall(r"`toolbus ([a-z][^`]*)`", RUNBOOK)):
        status, usage, error = await rig.run(*command.split(), "--help")
        assert status == 0, error
        assert all(option in usage for option in re.findall(r"--[a-z-]+", command))


async def test_prometheus_scrapes_two_bridges(rig):
    staged = await stage_faults(rig, CONFIG, "slow counted", OPERATOR)
    bridges = [staged.bridge, await rig.bridge(token=OPERATOR).offers("slow", "counted")]
    prometheus = rig.adopt(Prometheus(rig.folder / "prometheus", bridges))
    await prometheus.shows({(): 2}, f"sum(up offset {VARIABLES['__interval']})")

    made = await make_calls(bridges)
    await bridges[0].call("slow", {"tag": "late", "script": {"slow": ["sleep 5"]}})
    rig.worker("scripted.py", env={"TOOLS": "newcomer"})
    await bridges[1].offers("newcomer")

    counts = 'sum by (outcome) (toolbus_calls_total{tool="counted"})'
    await prometheus.shows({(outcome,): n for outcome, n in made.items()}, counts, "outcome")
    await prometheus.shows({(): 2}, 'count(toolbus_calls_total{tool="counted", outcome="success"})')
    await check_the_dashboard(prometheus, made)
    await check_the_alerts(prometheus, bridges)
    promtool("check", "metrics", stdin=(await bridges[0].get("/metrics")).text)

    # A bridge that restarts counts from nothing, and takes no old registration for a new one.
    assert await bridges[1].stop() == 0
    await prometheus.shows({(): 1}, "sum(up)")
    restarted_at = time.time()
    bridges[1].start()
    await prometheus.shows({(): 2}, "sum(up)")
    await check_the_alerts(prometheus, bridges)
    its_own = f'{{instance="127.0.0.1:{bridges[1].port}"}}'
    assert await prometheus.values(f"sum(toolbus_registrations_total{its_own})") == {(): 0}
    assert await prometheus.values(f"toolbus_calls_total{its_own}") == {}
    since_start = f"toolbus_start_timestamp_seconds{its_own} - {restarted_at}"
    assert 0 < (await prometheus.values(since_start))[()] < time.time() - restarted_at


async def make_calls(bridges):
    """Returns how many calls to `counted` had each outcome."""

    def call(bridge, step, meta=None):
        return bridge.call("counted", {"tag": "t", "script": {"counted": [step]}}, meta)

    made = Counter(success=40, tool_error=6, permission=2)
    for step in ["ok"] * 20 + ["no"] * 3 + ["denied"]:
        await asyncio.gather(*(call(bridge, step) for bridge in bridges))
    # The only one of its kind, so its series appears at 1.
    assert error_kind(await call(bridges[0], "missing")) == "not_found"
    # One call, though both bridges answer it.
    await asyncio.gather(*(call(b, "sleep 1.2", {"toolbus/idempotency-key": "k"}) for b in bridges))
    # One that ends when nobody is waiting.
    assert "taskId" in await call(bridges[1], "sleep 0.5", TASKS)
    return made + Counter(not_found=1, success=2)


async def check_the_dashboard(prometheus, made):
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:

            async def has_data(target=target):
                return any(value >= 0 for value in await prometheus.points(target))

            print(panel["title"])
            await wait_for(has_data)

    top = await prometheus.values(query_of("Top ten tools"), "tool")
    assert next(iter(top.items())) == (("counted",), made.total())

    (matrix,) = (each for each in DASHBOARD["panels"] if each["title"] == "Health matrix")
    words = matrix["fieldConfig"]["defaults"]["mappings"][0]["options"]
    codes = {each["text"]: int(code) for code, each in words.items()}
    health = {HEALTHY: "Healthy", "slow": "Failing"}
    health |= {OPEN_BREAKER: "Breaker open", NO_WORKER: "No worker"}
    of_these = f'({query_of("Health matrix")}) and on (tool) {{tool=~"{"|".join(health)}"}}'
    await prometheus.shows(
        {(tool,): codes[word] for tool, word in health.items()}, of_these, "tool"
    )

    def over_all_bars(title):
        return f"sum_over_time(({query_of(title)})[5m:{VARIABLES['__interval']}]) > 0"

    # A tool's only call is already in its series when that is first scraped, so rate() misses it.
    latency = f"({query_of('Call latency', tool='slow')}) > 0.1"
    await prometheus.shows({(): 1}, f"count_over_time(({latency})[5m:{VARIABLES['__interval']}])")

    failures = {(outcome,): n for outcome, n in made.items() if outcome != "success"}
    await prometheus.shows(failures | {("timeout",): 1}, over_all_bars("Failure trend"), "outcome")

    # Both bridges have counted it, and the bars that their scrapes fell in are over.
    changes = 'toolbus_definition_changes_total{tool="newcomer"}'
    await prometheus.shows({(): 2}, f"sum({changes} offset {VARIABLES['__interval']})")
    await prometheus.shows({("newcomer",): 1}, over_all_bars("Definition changes"), "tool")


async def check_the_alerts(prometheus, bridges):
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    named = " ".join([*queries, json.dumps(DASHBOARD["templating"]), *(r["expr"] for r in RULES)])
    scraped = await prometheus.ask("label/__name__/values")
    assert set(re.findall(r"toolbus_\w+", named)) <= set(scraped)

    names = {rule["annotations"]["runbook_url"].partition("#")[2]: rule["alert"] for rule in RULES}
    firing = {
        ("ToolbusTimeoutsInARow", "slow"): 1,
        ("ToolbusQueuedWithNoWorker", NO_WORKER): 1,
        ("ToolbusBreakerOpen", OPEN_BREAKER): 1,
        ("ToolbusNewDeadLetters", None): 1,
    }
    await prometheus.shows(firing, 'ALERTS{alertstate="firing"}', "alertname", "tool")
    for bridge in bridges:
        alerts = (await bridge.get("/admin/overview")).json()["alerts"]
        assert {(names[each["name"]], each["tool"]) for each in alerts} == firing.keys()
