"""A Python function as a tool."""

from collections.abc import Callable, Collection
from typing import Any

from toolbus.model.errors import SetupError
from toolbus.model.policy import DECORATOR, Layer
from toolbus.model.schemas import Schema
from toolbus.text.masking import masked
from toolbus_workers.model.attempt import RunningAttempt
from toolbus_workers.model.tool import Run, Tool, ToolAnswer
from toolbus_workers.sources.python.executor import Executor
from toolbus_workers.sources.python.results import result
from toolbus_workers.sources.python.returns import Returns
from toolbus_workers.sources.python.signature import Signature


class FunctionTool(Tool):
    declared_by = DECORATOR

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        version: str,
        read_only: bool,
        declared: Layer,
        origin: str,
    ) -> None:
        try:
            self._signature = signature = Signature(function)
            self._returns = Returns(signature.returns, is_listed=True)
            output_schema = self._returns.schema
            self._schema = Schema(output_schema) if output_schema else None
        except (TypeError, NameError, ValueError) as error:
            raise SetupError(f"{origin}: {name} cannot be a tool: {error}.") from None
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
        self.executor = Executor(name)

    def bind(self, params: dict[str, Any]) -> Run:
        arguments = self._signature.convert(params["arguments"])

        async def run(attempt: RunningAttempt) -> ToolAnswer:
            return self._answer(await self.executor.run(self._signature, arguments, attempt))

        return run

    async def stopped(self, call_id: str) -> ToolAnswer | None:
        return await self.executor.stopped(call_id, self._answer)

    def _answer(self, value: object) -> ToolAnswer:
        return result(value, self._returns, self._schema)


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
