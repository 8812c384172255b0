"""A service on loopback works on its clients' arrays in an executor."""

import asyncio
from zlib import crc32

import numpy as np


async def serve(reader, writer):
    samples = np.frombuffer(await reader.read(), np.int64)
    writer.write((await asyncio.to_thread(np.cumsum, samples)).tobytes())
    writer.close()


async def ask(port, length):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(np.arange(length).tobytes())
    writer.write_eof()
    answer = await reader.read()
    writer.close()
    return crc32(answer)


async def main():
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        print(await asyncio.gather(*(ask(port, 50_000 * n) for n in range(1, 9))))


asyncio.run(main())
