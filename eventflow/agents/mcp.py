"""The MCP server of one conversation.

It runs nothing. A call is read from the model's reply, and goes through the log like any other. The server
only holds the agent's request for that call until the next turn brings the answer. So the agent cannot call
its model again before the core has allowed it.
"""

import asyncio
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from eventflow import __version__
from eventflow.agents import shim
from eventflow.models.values import Json

SERVER = "eventflow"  # The name of our MCP server.
LONGEST_CALL_S = 2_000_000  # 23 days, which a 32-bit timer of milliseconds still holds.
_PROTOCOL_VERSION = "2025-06-18"
_LONGEST_LINE_BYTES = 1 << 26
_NO_SUCH_METHOD = -32601
_INVALID_PARAMS = -32602


class McpServer:
    def __init__(self, tools: list[Json], call_id_key: str) -> None:
        self._tools = [
            {"name": tool["name"], "description": tool["description"], "inputSchema": tool["parameters"]}
            for tool in (definition["function"] for definition in tools)
        ]
        self._call_id_key = call_id_key
        self._server: asyncio.Server | None = None
        self._clients: list[asyncio.StreamWriter] = []
        self._held: dict[str, tuple[asyncio.StreamWriter, object]] = {}  # Requests, by the id of the call.
        self.uncollected: dict[str, str] = {}  # Answers that the agent has not yet asked for.
        self.got_call_without_id = False

    async def listen(self, folder: Path) -> list[str]:
        """Returns the command with which an agent that sees `folder` reaches this server."""
        opened = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            short_path = f"/proc/self/fd/{opened}/mcp"  # A socket's path has at most 108 bytes.
            self._server = await asyncio.start_unix_server(self._serve, short_path, limit=_LONGEST_LINE_BYTES)
        finally:
            os.close(opened)
        script = shutil.copyfile(shim.__file__, folder / "shim.py")
        return [sys.executable, "-I", "-S", str(script), str(folder / "mcp")]

    def answer(self, call_id: str, text: str) -> None:
        self.uncollected[call_id] = text
        self._deliver(call_id)

    def close(self) -> None:
        if self._server:
            self._server.close()
        for client in self._clients:
            client.close()

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._clients.append(client)
        with suppress(ConnectionError, ValueError):
            async for line in requests:
                request = json.loads(line)
                if "id" in request and "method" in request:  # A notification gets no answer.
                    self._handle(client, request)
        client.close()

    def _handle(self, client: asyncio.StreamWriter, request: Json) -> None:
        match request["method"]:
            case "initialize":
                result = {
                    "protocolVersion": _PROTOCOL_VERSION,
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": SERVER, "version": __version__},
                }
                _respond(client, request["id"], result=result)
            case "ping":
                _respond(client, request["id"], result={})
            case "tools/list":
                _respond(client, request["id"], result={"tools": self._tools})
            case "tools/call" if call_id := request["params"].get("_meta", {}).get(self._call_id_key):
                self._held[call_id] = (client, request["id"])
                self._deliver(call_id)
            case "tools/call":
                self.got_call_without_id = True
                _respond(client, request["id"], error={"code": _INVALID_PARAMS, "message": "No call id."})
            case _:
                _respond(client, request["id"], error={"code": _NO_SUCH_METHOD, "message": "Not offered."})

    def _deliver(self, call_id: str) -> None:
        if call_id in self._held and call_id in self.uncollected:
            client, request_id = self._held.pop(call_id)
            content = [{"type": "text", "text": self.uncollected.pop(call_id)}]
            _respond(client, request_id, result={"content": content})


def _respond(client: asyncio.StreamWriter, request_id: object, **outcome: object) -> None:
    client.write(json.dumps({"jsonrpc": "2.0", "id": request_id, **outcome}).encode() + b"\n")
