"""Serves OpenAPI documents, with a stand-in for their servers, and lists them in TypeScript.

    python -m benchmarks.descriptions DOCUMENT...

It needs the programs that `make test-interop` fetches.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tests.rig import ROOT, free_port, program
from tests.rig.services.rest import Rest

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")


def count_operations(document: Path) -> int:
    """Without toolbus's own reader."""
    text, is_json = document.read_text(), document.suffix == ".json"
    paths = (json.loads(text) if is_json else yaml.load(text, yaml.CBaseLoader))["paths"]
    return sum(method in item for item in paths.values() for method in METHODS)


def listed_in_typescript(url: str, major: str) -> int:
    script = ROOT / "tests/interop/fixtures/typescript_calls.mjs"
    command = [program("node"), script, ROOT / ".tools/node", major, "auto", url]
    done = subprocess.run(command, input=b"[]", stdout=subprocess.PIPE, check=True)
    return len(json.loads(done.stdout)["listed"])


def row(document: Path) -> str:
    with tempfile.TemporaryDirectory() as folder, Rest() as stand_in:
        entry = {"openapi": str(document.resolve()), "url": stand_in.url}
        Path(folder, "mcp.json").write_text(json.dumps({"mcpServers": {"api": entry}}))
        # Not through the tests' rig, whose processes start with their imports done.
        began, port = time.perf_counter(), free_port()
        command = [sys.executable, "-m", "toolbus_cli", "dev", "mcp.json", "--log-level", "error"]
        command += ["--port", str(port), "--nats-port", str(free_port())]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as dev:
            try:
                assert b"is ready" in dev.stdout.readline()
                seconds, url = time.perf_counter() - began, f"http://127.0.0.1:{port}/mcp"
                listed = ", ".join(str(listed_in_typescript(url, major)) for major in "12")
            finally:
                dev.terminate()
    size, operations = document.stat().st_size / 1e6, count_operations(document)
    return f"| {document.name} | {size:.1f} | {operations} | {listed} | {seconds:.1f} |"


if __name__ == "__main__":
    print("| Document | MB | Operations | Listed by SDK 1, 2 | Seconds until ready |")
    for each in sys.argv[1:]:
        print(row(Path(each)))
