"""The resources and prompts of one Toolset, as a worker serves them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from toolbus.config import values
from toolbus.model.errors import NotFoundError
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.library import METHOD_NOT_FOUND, Library, rpc_error
from toolbus_workers.model.tool import InvalidArgumentsError, ToolAnswer, printable
from toolbus_workers.sources.python.executor import Executor
from toolbus_workers.sources.python.prompts import Prompt
from toolbus_workers.sources.python.resources import Resource
from toolbus_workers.sources.python.results import Encoding, encode

PAGE = 100
_MAX_MESSAGE = 4000
_NO_RESOURCE, _INVALID_PARAMS = -32002, -32602


class FunctionLibrary(Library):
    def __init__(self, label: str, entries: Sequence[Resource | Prompt]) -> None:
        self.entries = entries
        self.executor = Executor(label)
        resources = [each for each in entries if isinstance(each, Resource)]
        self._fixed = {each.uri: each for each in resources if not each.template}
        self._templates = {each.uri: each for each in resources if each.template}
        self._prompts = {each.name: each for each in entries if isinstance(each, Prompt)}
        has = {
            "resources": resources,
            "subscribe": resources,
            "prompts": self._prompts,
            "completions": any(each.completions for each in entries),
        }
        super().__init__(
            label,
            entries[0].origin,
            capabilities={capability for capability, holds in has.items() if holds},
            prompts=[each.listing for each in self._prompts.values()],
            templates=[each.listing for each in self._templates.values()],
            uris=list(self._fixed),
        )
        for prompt in self._prompts.values():
            self.mark_sensitive(prompt.signature.input_schema)
            if secrets := prompt.signature.secrets:
                known = self.declared.get("sensitive", ())
                self.declared = {**self.declared, "sensitive": (*known, *secrets)}

    async def serve(self, params: dict[str, Any], attempt: RunningAttempt) -> ToolAnswer:
        try:
            match method := params["method"]:
                case "resources/list":
                    return self._page(params.get("cursor") or "0")
                case "resources/read":
                    return await self._read(_field(params, "uri", str), attempt)
                case "resources/subscribe" | "resources/unsubscribe":
                    return ToolAnswer(b"{}")
                case "prompts/get":
                    return await self._get(params, attempt)
                case "completion/complete":
                    return await self._complete(params, attempt)
        except (InvalidArgumentsError, NotFoundError) as error:
            return rpc_error(_INVALID_PARAMS, printable(error, _MAX_MESSAGE) or "Not found.")
        return rpc_error(METHOD_NOT_FOUND, f"A Toolset does not serve {method}.")

    async def stopped(self, call_id: str) -> None:
        await self.executor.stopped(call_id)

    def _page(self, cursor: object) -> ToolAnswer:
        resources = list(self._fixed.values())
        starts = {str(start): start for start in range(0, len(resources) or 1, PAGE)}
        if (start := starts.get(str(cursor))) is None:
            raise InvalidArgumentsError("The cursor is not valid. List again from the start.")
        end = start + PAGE
        more = {"nextCursor": str(end)} if end < len(resources) else {}
        return ToolAnswer(
            encode({"resources": [each.listing for each in resources[start:end]]} | more)
        )

    async def _read(self, uri: str, attempt: RunningAttempt) -> ToolAnswer:
        try:
            resource, arguments = self._find(uri)
            value = await self.executor.run(resource.signature, arguments, attempt)
        except NotFoundError as error:
            why = f" ({printable(error, _MAX_MESSAGE).rstrip('.')})" if str(error) else ""
            return rpc_error(_NO_RESOURCE, f"There is no resource {uri}{why}.", {"uri": uri})
        with Encoding():
            return ToolAnswer(encode(resource.result(uri, value)))

    def _find(self, uri: str) -> tuple[Resource, dict[str, Any]]:
        misfit = ""
        for resource in [self._fixed[uri]] if uri in self._fixed else self._templates.values():
            try:
                if (arguments := resource.match(uri)) is not None:
                    return resource, arguments
            except InvalidArgumentsError as error:
                misfit = misfit or str(error)
        raise NotFoundError(misfit)

    async def _get(self, params: dict[str, Any], attempt: RunningAttempt) -> ToolAnswer:
        prompt = self._prompt(_field(params, "name", str))
        try:
            arguments = prompt.convert(_field(params, "arguments", dict | None) or {})
        except InvalidArgumentsError as error:
            raise InvalidArgumentsError(f"{prompt.name} got invalid arguments ({error}).") from None
        value = await self.executor.run(prompt.signature, arguments, attempt)
        with Encoding():
            return ToolAnswer(encode(prompt.result(value)))

    def _prompt(self, name: str) -> Prompt:
        if prompt := self._prompts.get(name):
            return prompt
        hint = values.nearest(name, self._prompts) if self._prompts else ""
        raise NotFoundError(f"There is no prompt {name!r}. {hint}".strip())

    async def _complete(self, params: dict[str, Any], attempt: RunningAttempt) -> ToolAnswer:
        reference, argument = _field(params, "ref", dict), _field(params, "argument", dict)
        owner: Prompt | Resource | None
        if reference.get("type") == "ref/prompt":
            owner = self._prompt(_field(reference, "name", str))
        else:
            uri = _field(reference, "uri", str)
            if not (owner := self._templates.get(uri) or self._fixed.get(uri)):
                raise NotFoundError(f"There is no resource template {uri}.")
        name, typed = _field(argument, "name", str), _field(argument, "value", str)
        chosen = _field(_field(params, "context", dict | None) or {}, "arguments", dict | None)
        result = await owner.completions.complete(name, typed, chosen or {}, self.executor, attempt)
        with Encoding():
            return ToolAnswer(encode(result))


def _field(params: dict[str, Any], key: str, kind: Any) -> Any:
    try:
        return msgspec.convert(params.get(key), kind)
    except msgspec.ValidationError as error:
        raise InvalidArgumentsError(f"{key}: {error}") from None
