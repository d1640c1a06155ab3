// Calls a tool through /mcp as the signed-in caller, just as an agent would.

import { send } from "./api.js";
import { parse } from "./json.js";

// In this revision a call needs no handshake, and no headers that are taken from its arguments.
const PROTOCOL = "2025-11-25";

export async function callTool(name, args) {
  const request = {
    jsonrpc: "2.0",
    id: 1,
    method: "tools/call",
    params: { name, arguments: args },
  };
  const headers = {
    Accept: "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": PROTOCOL,
  };
  const text = await send("mcp", { method: "POST", headers, body: JSON.stringify(request) });
  // A slow call is answered as an event stream, whose last event is the response.
  const json = text.startsWith("{") ? text : text.match(/(?<=^data:)[^\n]*/gm)?.at(-1);
  const { result, error } = parse(json ?? "{}");
  if (!result) throw new Error(error?.message ?? "The call ended without an answer.");
  return result;
}

/** What toolbus says of the call behind a result. */
export const aboutCall = (result) => result._meta?.["toolbus/call"] ?? {};

export const textOf = (result) =>
  (result.content ?? [])
    .map((block) => (block?.type === "text" ? block.text : `[${block?.type}]`))
    .join("\n");
