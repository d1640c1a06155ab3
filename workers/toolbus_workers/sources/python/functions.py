"""A Python function as a tool."""

from collections.abc import Callable, Collection
from typing import Any

from toolbus.model.catalog import DEFAULT_VERSION
from toolbus.model.credentials import Need, Way
from toolbus.model.errors import ToolError
from toolbus.model.policy import DECORATOR, Layer
from toolbus.telemetry.masking import masked
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import Run, Tool, ToolAnswer
from toolbus_workers.sources.python.executor import Executor
from toolbus_workers.sources.python.hints.members import is_sdks
from toolbus_workers.sources.python.returns import Returns
from toolbus_workers.sources.python.signature import Signature


class FunctionTool(Tool):
    declared_by = DECORATOR
    sees_client = False

    def __init__(
        self, function: Callable[..., Any], origin: str, name: str, settings: Layer
    ) -> None:
        """Raises TypeError, NameError or ValueError for a function that cannot be a tool."""
        declared = dict(settings)
        version, sandbox = declared.pop("version", DEFAULT_VERSION), declared.pop("sandbox", "")
        credentials = tuple(dict.fromkeys(declared.pop("credentials", ())))
        if read_only := declared.pop("read_only", False):
            declared.setdefault("idempotent", True)
        self._signature = signature = Signature(function)
        if signature.secrets:
            declared["sensitive"] = (*declared.get("sensitive", ()), *signature.secrets)
        self._returns = Returns(signature.returns, is_listed=True)
        output_schema = self._returns.schema
        hints = {"readOnlyHint": read_only, "idempotentHint": declared.get("idempotent")}
        listing = {
            "name": name,
            "description": signature.description,
            "inputSchema": signature.input_schema,
            "outputSchema": output_schema,
            "annotations": {hint: True for hint, holds in hints.items() if holds},
        }
        super().__init__(version, {k: v for k, v in listing.items() if v}, declared, origin)
        _unlist_secrets([signature.input_schema, output_schema], self.declared.get("sensitive", ()))
        self.sandbox = sandbox
        self.needs = tuple(Need(each, Way.SECRET) for each in credentials)
        self.executor = Executor(name, credentials)

    def aliases(self) -> list[set[str]]:
        return self._signature.aliases()

    def bind(self, params: dict[str, Any]) -> Run:
        arguments = self._signature.convert(params["arguments"])

        async def run(attempt: RunningAttempt) -> ToolAnswer:
            try:
                value = await self.executor.run(self._signature, arguments, attempt)
            except Exception as error:
                if is_sdks(type(error), "ToolError"):
                    raise ToolError(str(error)) from error
                raise
            return self._returns.answer(value)

        return run

    async def stopped(self, call_id: str) -> ToolAnswer | None:
        return await self.executor.stopped(call_id, self._returns.answer)


def _unlist_secrets(schema: object, sensitive: Collection[str]) -> None:
    """Every caller reads the schema, so `key: Secret = os.environ["KEY"]` must not be in it."""
    if isinstance(schema, dict):
        fields = schema.get("properties")
        for name, field in fields.items() if isinstance(fields, dict) else ():
            if isinstance(field, dict) and _has_secret_default(name, field, sensitive):
                del field["default"]
        schema = list(schema.values())
    for each in schema if isinstance(schema, list) else ():
        _unlist_secrets(each, sensitive)


def _has_secret_default(name: str, field: dict[str, Any], sensitive: Collection[str]) -> bool:
    default = field.get("default")
    # An empty value, a flag or one of the listed choices gives nothing away.
    if not default or default is True or "enum" in field:
        return False
    return bool(masked({name: default}, sensitive) != {name: default})
