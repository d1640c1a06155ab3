"""Log lines on stderr. One written during a call, by us or by a tool, ends with that call's ids."""

import copy
import logging
from contextvars import ContextVar

from toolbus.model.envelopes import Call
from toolbus.telemetry import tracing
from toolbus.telemetry.masking import hidden

current_call: ContextVar[Call | None] = ContextVar("current_call", default=None)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        record = copy.copy(record)  # Other handlers get it too.
        try:
            message = record.getMessage()
        except Exception:
            # logging's own report of this would print the arguments unmasked.
            message = f"{record.msg} % {record.args!r}"
        record.msg, record.args = hidden(message), None
        if record.exc_info:
            record.exc_text = hidden(self.formatException(record.exc_info))
        record.ids = ""
        if call := current_call.get():
            trace_id = tracing.trace_id(tracing.carrier(call.trace))
            record.ids = f" call_id={call.id}" + (f" trace_id={trace_id}" if trace_id else "")
        return super().format(record)


def configure(process: str, level: str) -> None:
    handler = logging.StreamHandler()
    line = f"%(asctime)s %(levelname)-7s {process}: %(message)s%(ids)s"
    handler.setFormatter(_Formatter(line))
    # Auto-instrumentation may have added a handler before us, and that one would mask nothing.
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    # The HTTP client's lines hold whole URLs, and so perhaps a mount's credentials.
    chatty = () if level.upper() == "DEBUG" else ("mcp", "uvicorn")
    for name in ("httpx2", "httpcore2", *chatty):
        logging.getLogger(name).setLevel(logging.WARNING)
    if not chatty:
        # Their debug lines quote whole messages, before anything knows which tool they are for.
        for name in ("mcp", "sse_starlette"):
            logging.getLogger(name).setLevel(logging.INFO)
