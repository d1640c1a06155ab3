"""A document, the files that it refers to, and what each of its `$ref`s leads to."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from toolbus.config import values
from toolbus.model.errors import SetupError
from toolbus.text import json_pointer
from toolbus_workers.outbound.service import UnservableError
from toolbus_workers.sources.openapi.document.parsing import parse

Json = dict[str, Any]
_REMOTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:|//")


class UnresolvedError(UnservableError):
    def __init__(self, reference: str, why: str) -> None:
        super().__init__(f"the $ref {reference:.200} {why}")


class Document:
    def __init__(self, name: str, url: str = "", folders: tuple[Path, ...] = ()) -> None:
        """References to files start in the first of the `folders`, and may lead into any."""
        self.name, self.url, self._folders = name, url, folders
        self.root: Json = {}
        self.is_swagger = False
        self.files: dict[Path, Any] = {}
        """The content of each file that a reference has led to, or why it has none."""

    def take(self, content: object) -> None:
        """Raises SetupError if it is no document that we can read."""
        if not isinstance(content, dict) or not content.keys() & {"openapi", "swagger", "paths"}:
            raise SetupError(f'{self.name} is no OpenAPI document: it has no "openapi" or "paths".')
        key = "swagger" if "swagger" in content else "openapi"
        self.root, self.is_swagger = content, key == "swagger"
        if not re.match("2" if self.is_swagger else "3", version := str(content.get(key, 3))):
            raise SetupError(
                f"{self.name}, at #/{key}: toolbus reads OpenAPI 3 and Swagger 2.0, "
                f"not {key} {version:.40}."
            )

    def section(self, current: str, in_swagger: str) -> Json:
        """One kind of the document's components, by name."""
        if self.is_swagger:
            return table(self.root.get(in_swagger))
        return table(table(self.root.get("components")).get(current))

    def target(self, reference: str) -> Any:
        """Raises UnresolvedError. Nothing is ever fetched."""
        file, _, pointer = reference.partition("#")
        root = self._file(file, reference) if file else self.root
        found = json_pointer.resolve(f"#{pointer}", root) if pointer.strip("/") else root
        if found is None:
            raise UnresolvedError(reference, "leads nowhere")
        return found

    def followed(self, value: Any, what: str) -> Json:
        """The object that is there or referred to. Raises UnservableError if there is none."""
        passed: set[str] = set()
        while isinstance(value, dict) and isinstance(reference := value.get("$ref"), str):
            if reference in passed:
                raise UnresolvedError(reference, "leads back to itself")
            passed.add(reference)
            beside = {key: each for key, each in value.items() if key != "$ref"}
            value = self.target(reference)
            value = value | beside if beside and isinstance(value, dict) else value
        if not isinstance(value, dict):
            raise UnservableError(f"{what} must be an object")
        return value

    def _file(self, file: str, reference: str) -> Any:
        if _REMOTE.match(file) or not self._folders:
            raise UnresolvedError(reference, "leads to another document, which is not fetched")
        path = Path(os.path.normpath(self._folders[0] / unquote(file)))
        if path not in self.files:
            try:
                self.files[path] = self._read(path)
            except SetupError as error:
                self.files[path] = error
        if isinstance(content := self.files[path], SetupError):
            raise UnresolvedError(reference, f"cannot be followed ({str(content).rstrip('.')})")
        return content

    def _read(self, path: Path) -> Any:
        """The file's content, with its own references made to start where the document's do."""
        if "\0" in str(path) or not any(map(path.resolve().is_relative_to, self._folders)):
            raise SetupError("It leads out of the folders of the document and of its entry.")
        content = parse(values.read_file(path), str(path))

        def rebased(reference: Any) -> Any:
            if not isinstance(reference, str) or _REMOTE.match(reference):
                return reference
            file, _, pointer = reference.partition("#")
            target = path.parent / unquote(file) if file else path
            return f"{quote(os.path.relpath(target, self._folders[0]))}#{pointer}"

        # YAML's aliases can give one object many times.
        for part in {id(each): each for each in json_pointer.objects_in(content)}.values():
            if "$ref" in part:
                part["$ref"] = rebased(part["$ref"])
            mapping = table(table(part.get("discriminator")).get("mapping"))
            mapping |= {tag: rebased(each) for tag, each in mapping.items() if is_reference(each)}
        return content


def is_reference(mapped: object) -> bool:
    """A discriminator maps a tag to a reference, or to the name of a schema."""
    return bool(re.search(r"[#/]|\.(json|ya?ml)$", str(mapped)))


def table(value: object) -> Json:
    """For a part that a document may leave out or get wrong, at no cost to a request."""
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def text(value: object) -> str:
    """Unquoted in YAML, a name such as 2.10 has become a number."""
    if isinstance(value, dict | list) or value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(getattr(value, "text", value))
