"""The bus between agents and tools. Tool authors need only the exceptions exported here."""

from toolbus.model.errors import (
    CallError,
    NotFoundError,
    OutcomeUnknownError,
    PermissionDeniedError,
    RateLimitError,
    ToolError,
    TransientError,
)

__version__ = "0.1.0"
__all__ = [
    "CallError",
    "NotFoundError",
    "OutcomeUnknownError",
    "PermissionDeniedError",
    "RateLimitError",
    "ToolError",
    "TransientError",
    "__version__",
]
