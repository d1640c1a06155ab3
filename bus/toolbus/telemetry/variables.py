"""The `OTEL_*` variables, read as OpenTelemetry's specification says.

A platform often sets them for every program that it runs. The specification takes an empty value
as none and a name in any case, and has a value that cannot be used ignored with a warning. The
Python SDK raises for many of those, so it gets to see only what it can take.
"""

import contextlib
import importlib
import logging
import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from toolbus.config import values
from toolbus.model.errors import RefusedValueError, SetupError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

log = logging.getLogger(__name__)

PROPAGATORS = "OTEL_PROPAGATORS"
_PLUGINS = {
    PROPAGATORS: "propagator",
    "OTEL_TRACES_SAMPLER": "traces_sampler",
    "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "resource_detector",
}
_NO_PLUGIN = {("propagator", "none"), ("resource_detector", "*")}
# Only for advice: whatever is installed is found through its entry point.
_PACKAGES = {
    "b3": "opentelemetry-propagator-b3",
    "b3multi": "opentelemetry-propagator-b3",
    "jaeger": "opentelemetry-propagator-jaeger",
    "ottrace": "opentelemetry-propagator-ot-trace",
    "xray": "opentelemetry-propagator-aws-xray",
    "xray-lambda": "opentelemetry-propagator-aws-xray",
}
_NUMBER = re.compile(r"OTEL_(BSP_\w+|\w+_LIMIT)")


def given(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def names(variable: str) -> list[str]:
    """The entries of a list with commas, each once."""
    listed = (name.strip() for name in given(variable).lower().split(","))
    return list(dict.fromkeys(filter(None, listed)))


def plugin(kind: str, name: str) -> "EntryPoint | None":
    from importlib.metadata import entry_points

    return next(iter(entry_points(group=f"opentelemetry_{kind}", name=name)), None)


def load_propagators() -> None:
    """Call this before the MCP SDK is imported, which fails on a propagator that is missing."""
    if PROPAGATORS in os.environ:
        with _replaced({PROPAGATORS: _usable(PROPAGATORS, [])}):
            importlib.import_module("opentelemetry.propagate")


def warn_of_ignored() -> None:
    problems: list[SetupError] = []
    _all_usable(problems)
    for problem in problems:
        log.warning("%s It is ignored.", problem)


def for_sdk() -> contextlib.AbstractContextManager[None]:
    """The block in which to import and build the SDK's parts, which is when they read variables."""
    return _replaced(_all_usable([]))


def _all_usable(problems: list[SetupError]) -> dict[str, str]:
    return {name: _usable(name, problems) for name in os.environ if name.startswith("OTEL_")}


def _usable(variable: str, problems: list[SetupError]) -> str:
    """As much of its value as the SDK can take."""
    value = given(variable)
    if kind := _PLUGINS.get(variable):
        listed = names(variable)
        usable = [name for name in listed if (kind, name) in _NO_PLUGIN or plugin(kind, name)]
        problems += (_missing(variable, name) for name in listed if name not in usable)
        return ",".join(usable)
    if value and _NUMBER.fullmatch(variable):
        try:
            values.count(0 if variable.endswith("_LIMIT") else 1, 2**31 - 1)(value)
        except ValueError as expected:
            problems.append(RefusedValueError(f"{variable} must be {expected}", repr(value)))
            return ""
    return value


def _missing(variable: str, name: str) -> SetupError:
    if variable == PROPAGATORS and name in _PACKAGES:
        return SetupError(f"{name} in {variable} needs `pip install {_PACKAGES[name]}`.")
    return RefusedValueError(f"{variable} must name what an installed package provides", repr(name))


@contextlib.contextmanager
def _replaced(wanted: Mapping[str, str]) -> Iterator[None]:
    """Only for a while, since tools and `${NAME}` in a config should find what the user set."""
    before = {name: was for name in wanted if (was := os.environ[name]) != wanted[name] or not was}
    for name in before:
        del os.environ[name]
    os.environ.update({name: wanted[name] for name in before if wanted[name]})
    try:
        yield
    finally:
        os.environ.update(before)
