"""Inside the namespace: joins a loopback port to model.sock while a command runs.

Usage: python bridge.py PORT COMMAND...
"""

import asyncio
import contextlib
import sys


async def pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(ConnectionError):
        while data := await source.read(65536):
            sink.write(data)
            await sink.drain()


async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    far_reader, far_writer = await asyncio.open_unix_connection("model.sock")
    await asyncio.gather(pour(reader, far_writer), pour(far_reader, writer))


async def main(port: str, *command: str) -> int:
    await asyncio.start_server(join, "127.0.0.1", int(port))
    return await (await asyncio.create_subprocess_exec(*command)).wait()


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
