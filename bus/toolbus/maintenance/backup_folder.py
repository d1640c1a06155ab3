"""A backup on disk: a file for each stream, and a manifest, which is written last."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec

from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, Record
from toolbus.model.errors import SetupError

MANIFEST = "manifest.json"


class StreamSnapshot(msgspec.Struct):
    """One stream's snapshot."""

    stream: Annotated[str, msgspec.Meta(pattern=r"\A[\w-]+\Z")]
    sha256: str
    config: dict[str, Any]
    state: dict[str, Any]


class Manifest(Record):
    namespace: str
    began: str
    toolbus: str
    nats_server: tuple[int, int, int]
    parts: list[StreamSnapshot]


_manifests: Codec[Manifest] = Codec(Manifest)


class BackupFolder:
    """Methods raise OSError if the disk does."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot create the folder {self.path}: {error.strerror}.") from None
        if any(self.path.iterdir()):
            raise SetupError(f"{self.path} is not empty. Give each backup a folder of its own.")

    def file_of(self, stream: str) -> Path:
        return self.path / f"{stream}.snapshot"

    @contextlib.contextmanager
    def writing(self, file: Path) -> Iterator[BinaryIO]:
        """A new file that only its owner can read, and that is on the disk when the block ends."""
        with open(file, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as opened:
            yield opened
            opened.flush()
            os.fsync(opened.fileno())

    def digest(self, stream: str) -> str:
        with self.file_of(stream).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def finish(self, manifest: Manifest) -> None:
        with self.writing(draft := self.path / f"{MANIFEST}.partial") as file:
            file.write(msgspec.json.format(codec.encode(manifest)))
        draft.rename(self.path / MANIFEST)
        folder = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def verified(self) -> Manifest:
        """The manifest, if every file is as it was written."""
        if not (file := self.path / MANIFEST).is_file():
            raise SetupError(f"{self.path} is not a whole backup: it has no {MANIFEST}.")
        try:
            manifest = _manifests.decode(file.read_bytes())
        except FormatError as error:
            raise SetupError(f"Cannot read {file}: {error}.") from None
        for part in manifest.parts:
            snapshot = self.file_of(part.stream)
            if not snapshot.is_file() or self.digest(part.stream) != part.sha256:
                raise SetupError(f"{snapshot} is missing or damaged. Use another backup.")
        return manifest
