"""Real brokers, bridges and workers on loopback, for tests to start, break and stop."""

from tests.rig.broker import Broker
from tests.rig.clients import as_repeat, error_kind, info, rpc, text
from tests.rig.processes import TOOLBUS, Process, free_port, program, wait_for
from tests.rig.rig import FIXTURES, ROOT, Rig
from tests.rig.tracebacks import SCRIPTED_BUG, expect_traceback

__all__ = [
    "FIXTURES",
    "ROOT",
    "SCRIPTED_BUG",
    "TOOLBUS",
    "Broker",
    "Process",
    "Rig",
    "as_repeat",
    "error_kind",
    "expect_traceback",
    "free_port",
    "info",
    "program",
    "rpc",
    "text",
    "wait_for",
]
