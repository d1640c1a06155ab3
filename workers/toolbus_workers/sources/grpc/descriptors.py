"""The types and services of one server, in a pool of their own."""

import contextlib
import importlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import Descriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from toolbus.model.errors import SetupError

Files = dict[str, FileDescriptorProto]
"""By name."""

_STANDARD_FILE = re.compile(r"google/(protobuf|rpc|api|type)/\w+\.proto", re.ASCII)
_OFTEN_PACKED = (
    *(f"google/rpc/{name}.proto" for name in ("status", "error_details")),
    *(
        f"google/protobuf/{name}.proto"
        for name in ("any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
    ),
)
# For each kind of declaration, its lists of further declarations. Comments are filed by such paths.
_MEMBERS = {
    "FileDescriptorProto": ("message_type", "enum_type", "service"),
    "DescriptorProto": ("field", "nested_type", "enum_type", "oneof_decl"),
    "EnumDescriptorProto": ("value",),
    "ServiceDescriptorProto": ("method",),
}


class UnloadableError(Exception):
    """The message says which file is missing or wrong."""


class Descriptors:
    def __init__(self, files: Files) -> None:
        self.files: Files = {}
        self._pool = DescriptorPool()
        self._absent: dict[str, set[str]] = {}
        """For each file that has been tried, the files that it imports and nobody has."""
        self._flaws: dict[str, str] = {}
        self._comments: dict[str, str] = {}
        self._outlines: dict[Descriptor, tuple[set[str], set[Descriptor]]] = {}
        self.add(files)

    def add(self, files: Files) -> None:
        """A file that cannot be loaded costs only what it declares."""
        self.files = files | self.files
        for name in files:
            self._load(name)

    def service(self, name: str) -> ServiceDescriptor:
        """Raises UnloadableError."""
        with contextlib.suppress(KeyError):
            found: ServiceDescriptor = self._pool.FindServiceByName(name)
            return found
        for file in self.files.values():
            if name in services_in([file]):
                raise UnloadableError(self._flaws[file.name])
        raise UnloadableError("the server lists it, but gives no descriptor for it")

    def message(self, name: str) -> Descriptor | None:
        """The server's own type of this name, or else a standard one."""
        for pool in (self._pool, _STANDARD._pool):
            with contextlib.suppress(KeyError):
                found: Descriptor = pool.FindMessageTypeByName(name)
                return found
        return None

    def comment(self, full_name: str) -> str:
        return self._comments.get(full_name, "")

    def redacted(self, *messages: Descriptor) -> tuple[str, ...]:
        """Both names of each field with `debug_redact`, at any depth."""
        pending, seen, names = list(messages), set(messages), set[str]()
        for message in pending:
            own, held = self._outline(message)
            names |= own
            pending += held - seen
            seen |= held
        return tuple(sorted(names))

    def _outline(self, message: Descriptor) -> tuple[set[str], set[Descriptor]]:
        """Its redacted names and the types that it holds. Many methods reach the same messages."""
        if message not in self._outlines:
            marked = [each for each in message.fields if each.GetOptions().debug_redact]
            names = {name for each in marked for name in (each.name, each.json_name)}
            held = {each.message_type for each in message.fields if each.message_type}
            self._outlines[message] = names, held
        return self._outlines[message]

    def _load(self, name: str) -> None:
        if name in self._absent:
            return
        absent = self._absent[name] = set()
        if not (file := self.files.get(name) or _standard_file(name)):
            # Many imports only declare options, so a file may well load without them.
            absent.add(name)
            file = FileDescriptorProto(name=name)
        for each in file.dependency:
            self._load(each)
            absent |= self._absent[each]
        try:
            self._pool.AddSerializedFile(file.SerializeToString())
        except TypeError as error:
            inherited = (self._flaws[each] for each in file.dependency if each in self._flaws)
            lack = f"it imports {', '.join(sorted(absent))}, which is missing; " if absent else ""
            self._flaws[name] = next(inherited, f"{name} cannot be loaded ({lack}{error})")
        else:
            self._comments.update(_comments(file))


def by_name(files: Iterable[FileDescriptorProto]) -> Files:
    """Without the empty placeholders that some servers give for the files that they lack."""
    return {
        file.name: file
        for file in files
        if file.message_type or file.enum_type or file.service or file.extension or file.dependency
    }


def services_in(files: Iterable[FileDescriptorProto]) -> list[str]:
    return [f"{file.package}.{each.name}".lstrip(".") for file in files for each in file.service]


def read_set(path: Path) -> Files:
    try:
        files = by_name(FileDescriptorSet.FromString(path.read_bytes()).file)
    except OSError as error:
        raise SetupError(f"cannot read {path} ({error.strerror}).") from None
    except DecodeError:
        files = {}
    if not files:
        command = "protoc --include_imports --include_source_info --descriptor_set_out=FILE"
        raise SetupError(f"{path} is no descriptor set. Make one with `{command}`.")
    return files


def _standard_file(name: str) -> FileDescriptorProto | None:
    if _STANDARD_FILE.fullmatch(name):
        with contextlib.suppress(ImportError):
            module = importlib.import_module(name.replace(".proto", "_pb2").replace("/", "."))
            return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    return None


def _comments(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    by_path = {
        tuple(place.path): " ".join(_as_text(text).split())
        for place in file.source_code_info.location
        if (text := place.leading_comments or place.trailing_comments)
    }
    pending: list[tuple[Any, str, tuple[int, ...]]] = [(file, file.package, ())] if by_path else []
    for declaration, name, path in pending:
        if path in by_path:
            yield name, by_path[path]
        for kind in _MEMBERS.get(declaration.DESCRIPTOR.name, ()):
            number = declaration.DESCRIPTOR.fields_by_name[kind].number
            for index, member in enumerate(getattr(declaration, kind)):
                pending.append(
                    (member, f"{name}.{member.name}".lstrip("."), (*path, number, index))
                )


def _as_text(comment: str | bytes) -> str:
    """protobuf gives bytes for a comment that is not in UTF-8."""
    return comment.decode(errors="replace") if isinstance(comment, bytes) else comment


_STANDARD = Descriptors(by_name(filter(None, map(_standard_file, _OFTEN_PACKED))))
