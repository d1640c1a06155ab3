"""Running a backup or a restore, and saying what it held."""

import asyncio
import dataclasses
from collections.abc import Awaitable
from pathlib import Path

from toolbus.bus import Bus
from toolbus.maintenance import backups
from toolbus.maintenance.backup_folder import BackupFolder, Manifest
from toolbus_cli.output import echo, table
from toolbus_cli.process import Server


def run_backup(server: Server, folder: Path) -> None:
    config = server.prepare("backup")
    # Streams are copied as they are stored, so whoever takes backups need not have the keys.
    sections = {name: each for name, each in config.sections.items() if name != "encryption"}
    bus = server.bus(dataclasses.replace(config, sections=sections), "backup")
    manifest = _run(bus, backups.back_up(bus, BackupFolder(folder)))
    echo(f"Backed up {manifest.namespace} as of {manifest.began} to {folder}.")


def run_restore(server: Server, folder: Path) -> None:
    bus = server.bus(server.prepare("restore"), "restore")
    manifest = _run(bus, backups.restore(bus, BackupFolder(folder)))
    echo(f"Restored {manifest.namespace} as of {manifest.began}. Start the bridges and workers.")


def _run(bus: Bus, work: Awaitable[Manifest]) -> Manifest:
    async def then_close() -> Manifest:
        try:
            return await work
        finally:
            await bus.close()

    manifest = asyncio.run(then_close())
    rows = [[p.stream, str(p.state["messages"]), str(p.state["bytes"])] for p in manifest.parts]
    echo(table([["STREAM", "MESSAGES", "BYTES"], *rows]))
    return manifest
