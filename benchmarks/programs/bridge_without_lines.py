"""A bridge that sends every call straight to its queue: `bridge_without_lines.py PORT NATS`."""

import sys
from types import SimpleNamespace

from toolbus_bridge.calls import path
from toolbus_bridge.calls.turns.lines import Lines
from toolbus_cli import main

OUT = SimpleNamespace(on_turn=None)


class NoLines(Lines):
    def enter(self, call, on_turn, may_refuse):
        return OUT

    def leave(self, place, attempts):
        pass


assert path.Lines is Lines
path.Lines = NoLines
main(["bridge", "--port", sys.argv[1], "--nats", sys.argv[2]])
