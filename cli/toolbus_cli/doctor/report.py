"""What the doctor found, and how it is printed."""

import contextlib
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from logging.handlers import BufferingHandler
from typing import Literal

from toolbus.model.errors import SetupError
from toolbus_cli.output import echo, echo_json

Status = Literal["ok", "warning", "problem", "unchecked"]
AREAS = ("config", "broker", "clocks", "mounts", "collector")


@dataclass(frozen=True)
class Finding:
    area: str
    check: str
    status: Status
    message: str
    fix: str = ""


class Area:
    def __init__(self, name: str) -> None:
        self._name = name
        self.findings: list[Finding] = []

    def add(self, check: str, status: Status, message: str, fix: str = "") -> None:
        if all(message != each.message for each in self.findings):
            self.findings.append(Finding(self._name, check, status, message, fix))

    @contextlib.contextmanager
    def trying(self, check: str, fix: str) -> Iterator[None]:
        """Whatever the block raises is a problem, and ends only the block."""
        try:
            yield
        except SetupError as error:
            self.add(check, "problem", str(error), fix)
        except (Exception, SystemExit) as error:
            self.add(check, "problem", f"{type(error).__name__}: {error}", fix)

    @contextlib.contextmanager
    def heeding(self, check: str, fix: str) -> Iterator[None]:
        """The warnings that toolbus logs in the block, as it would at start-up, are findings."""
        heard, root = BufferingHandler(capacity=10_000), logging.getLogger()
        root.addHandler(heard)
        try:
            yield
        finally:
            root.removeHandler(heard)
            for record in heard.buffer:
                if record.name.startswith("toolbus") and record.levelno >= logging.WARNING:
                    self.add(check, "warning", record.getMessage(), fix)


def show(findings: Sequence[Finding], as_json: bool) -> None:
    counts = Counter(each.status for each in findings)
    problems, warnings = counts["problem"], counts["warning"]
    if as_json:
        listed = [asdict(each) for each in findings]
        echo_json({"problems": problems, "warnings": warnings, "findings": listed})
        return
    for area in AREAS:
        echo(area)
        for each in findings:
            if each.area == area:
                echo(f"  {each.status:<9}  {each.message}")
                if each.fix:
                    echo(f"  {'':<9}  Fix: {each.fix}")
    echo(f"\nProblems: {problems}. Warnings: {warnings}.")


def origin_of(url: str) -> str:
    """Only the scheme, host and port, since a token can be in any other part."""
    scheme, separator, rest = url.partition("://")
    scheme, rest = (scheme + separator, rest) if separator else ("", url)
    return scheme + re.split(r"[/?#]", rest.rpartition("@")[2])[0]
