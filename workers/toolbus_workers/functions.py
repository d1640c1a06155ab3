"""A Python function as a tool."""

from collections.abc import Callable
from typing import Any

from toolbus.errors import SetupError
from toolbus.policy import Layer
from toolbus.schemas import Schema
from toolbus_workers.context import Context
from toolbus_workers.results import result
from toolbus_workers.runner import Runner
from toolbus_workers.signature import Signature
from toolbus_workers.tool import Answer, Run, Tool


class FunctionTool(Tool):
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
            output_schema = signature.output_schema()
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
        self.runner = Runner(name)

    def bind(self, params: dict[str, Any]) -> Run:
        arguments = self._signature.convert(params["arguments"])

        async def run(context: Context) -> Answer:
            return result(await self.runner.run(self._signature, arguments, context), self._schema)

        return run

    async def stopped(self, call_id: str) -> Answer | None:
        return await self.runner.stopped(call_id, lambda value: result(value, self._schema))
