"""What differs on Windows, where only the commands that talk to a bridge can run."""

import io
import sys
from collections.abc import Mapping
from functools import partial

import click

# These rest on Unix's signals, process groups and file locks.
NEED_UNIX = ("demo", "dev", "bridge", "worker", "lint", "doctor", "backup", "restore")


def adapt(commands: Mapping[str, click.Command]) -> None:
    for name in NEED_UNIX:
        commands[name].callback = partial(_refuse, name)
    # A pipe or file would get a code page that lacks most characters, and CR before every LF.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def _refuse(name: str, /, **_: object) -> None:
    raise click.ClickException(
        f"`toolbus {name}` needs Linux, macOS or WSL; on Windows itself only the commands "
        "that talk to a bridge work, such as connect, call and status."
    )
