"""Tools' names in subjects and keys. The tool comes early, so that permissions can select by it."""

import functools
import hashlib
import re
import zlib

TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
GROUP_NAME = re.compile(r"[a-z0-9-]{1,32}")
RESULT_READER = "toolbus_read_result"
"""The tool that reads results which were cut. Bridges serve it, and no source may have its name."""
SHARDS = tuple(f"_{number}" for number in range(32))
"""The lanes of workers that are not confined. No group's name holds `_`."""
_VERSION_TOKEN = str.maketrans(".+", "_=")
_remembered = functools.lru_cache(maxsize=4096)
"""For the names that each call needs."""


def token(name: str) -> str:
    """A tool's name as one token of a subject or key. No legal name holds `=`."""
    return name.replace(".", "=")


def untoken(token: str) -> str:
    return token.replace("=", ".")


@_remembered
def tool_path(name: str) -> str:
    """A tool's name, cut into tokens after each `_`, since a permission matches only whole ones.

    The last token never ends in `_`, so no tool's path begins with another's.
    """
    return token(name).replace("_", "_.") + ("/" if name.endswith("_") else "")


def version_token(version: str) -> str:
    return version.translate(_VERSION_TOKEN)


def versioned(tool: str, version: str) -> str:
    return f"{token(tool)}.{version_token(version)}"


def group_token(group: str) -> str:
    """Begins the keys of a group of workers. No tool's name holds `/`."""
    return f"group/{group}"


def in_group(group: str, key: str) -> str:
    """The key as a confined group has it. Other workers use it as it is."""
    return f"{group_token(group)}.{key}" if group else key


@_remembered
def queue_of(tool: str, version: str, provider: str) -> str:
    taker = f"any-{provider}".removesuffix("-")
    return f"{versioned(tool, version)}.{taker}"


@_remembered
def lane_of(group: str, queue: str) -> str:
    """Which stream holds a queue. All queues of a tool share one.

    A consumer's name is one token, so only a stream of its own can confine a group. The others are
    spread out, because at each ack a current nats-server looks at every consumer of the stream.
    """
    return group or SHARDS[zlib.crc32(queue.partition(".")[0].encode()) % len(SHARDS)]


def inbox_prefix(group: str) -> str:
    return f"_INBOX.{group_token(group)}" if group else "_INBOX"


@_remembered
def tool_scope(tool: str) -> str:
    return f"tool.{tool_path(tool)}"


def limit_scope(limit: str) -> str:
    return f"limit.{token(limit)}"


def credential_scope(name: str) -> str:
    return f"credential.{name}"


def worker_scope(process: str, group: str) -> str:
    return f"worker.{in_group(group, process)}"


def registration_scope(group: str) -> str:
    """Each confined group has its own, since who may book turns can also take them all."""
    return f"registrations.{group_token(group)}" if group else "registrations"


@_remembered
def caller_token(caller: str) -> str:
    """A caller's name can come from a JWT, and be any text."""
    return hashlib.sha256(caller.encode()).hexdigest()[:32]
