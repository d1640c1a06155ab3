"""Prints what a fault left behind: a message, a traceback, or a server's stderr."""

from typing import Any

from toolbus.text.printable import visible
from toolbus_cli import output

_MOST_SHOWN = 5


def print_evidence(title: str, evidence: dict[str, Any] | None) -> None:
    if not evidence:
        return
    output.heading(title)
    _print_lines(evidence.get("message", ""), indent=2)
    for name, label in (("traceback", ""), ("stderr", "Its server's last lines on stderr:")):
        if text := evidence.get(name):
            output.sentence(label, dim=True)
            _print_lines(text, indent=4)
    if like := evidence.get("like"):
        output.sentence(f"Many calls fail alike. This kept more: `toolbus calls {like}`.", dim=True)
    elif evidence.get("is_cut"):
        output.sentence("Only this much was kept. The worker's log may have more.", dim=True)


def print_explained(problems: list[dict[str, Any]], everything: bool) -> None:
    """For the answer of `/admin/evidence`."""
    for each in problems if everything else problems[:_MOST_SHOWN]:
        print_evidence(f"On {each['workers'][0]}: {each['problem']}", each["evidence"])
    if not everything and len(problems) > _MOST_SHOWN:
        output.heading(f"And {len(problems) - _MOST_SHOWN:,} more, which --all shows.")


def _print_lines(text: str, indent: int) -> None:
    """Each is indented, so that none can pass for a line of ours."""
    for line in text.splitlines():
        output.echo(" " * indent + visible(line.expandtabs(4)))
