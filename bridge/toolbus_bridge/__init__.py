"""The MCP server that agents call. It publishes each call to the bus, and follows it.

Authors of hooks need only the names exported here.
"""

from toolbus_bridge.hooks.declaring import Hooks, Proceed
from toolbus_bridge.hooks.tool_call import ToolCall
from toolbus_bridge.hooks.tool_result import ToolResult

__all__ = ["Hooks", "Proceed", "ToolCall", "ToolResult"]
