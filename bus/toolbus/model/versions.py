"""Tools' versions: what one is, which ranges it is in, and which others it must not break."""

import contextlib
import functools
import re
from collections.abc import Iterable

from semantic_version import NpmSpec, validate
from semantic_version import Version as Version


def is_version(value: object) -> bool:
    return isinstance(value, str) and len(value) <= 64 and validate(value)


def version_range(value: object) -> NpmSpec:
    """Read a range as npm does. Raises ValueError with what was expected."""
    if isinstance(value, str) and value.strip() and len(value) <= 256:
        with contextlib.suppress(ValueError, AttributeError):
            return _range(value)
    raise ValueError('a SemVer range such as "^1.4.0"')


@functools.lru_cache(maxsize=1024)
def _range(text: str) -> NpmSpec:
    # npm allows a space after an operator, and people type one.
    return NpmSpec(re.sub(r"(?<=[<>=^~])\s+", "", " ".join(text.split())))


def is_in(version: Version, ranges: Iterable[str]) -> bool:
    return all(version in version_range(each) for each in ranges)


def line_of(version: Version) -> str:
    """Versions of one line promise not to break each other. As in `^0.3`, each 0.y is a line."""
    return str(version.major) if version.major else f"0.{version.minor}"


def next_line(version: Version) -> Version:
    """The first version that may break this one."""
    release = version.truncate()
    return release.next_major() if release.major else release.next_minor()
