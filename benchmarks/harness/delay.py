"""A relay on loopback that makes Redis seem far away."""

import asyncio
import sys
import time
from contextlib import suppress

import uvloop

from benchmarks.harness.origin import module_command
from tests.support.servers import Server


class DelayRelay(Server):
    def __init__(self, directory, target_port, delay):
        super().__init__(directory)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._arguments = self.port, target_port, delay

    def command(self):
        return module_command(__name__, *self._arguments)


async def carry(reader, writer, delay):
    """Delays each chunk from its own arrival, as a long wire does, so delays do not add up."""
    on_the_wire = asyncio.Queue()

    async def deliver():
        while chunk := await on_the_wire.get():
            due, data = chunk
            while (wait := due - time.monotonic()) > 0:
                await asyncio.sleep(max(wait, 0.001))
            writer.write(data)
        writer.close()

    delivery = asyncio.create_task(deliver())
    with suppress(OSError):
        while data := await reader.read(2**20):
            on_the_wire.put_nowait((time.monotonic() + delay, data))
    on_the_wire.put_nowait(None)
    await delivery


async def serve(port, target_port, delay):
    async def relay(from_client, to_client):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", target_port)
        await asyncio.gather(
            carry(from_client, to_redis, delay), carry(from_redis, to_client, delay)
        )

    server = await asyncio.start_server(relay, "127.0.0.1", port, limit=2**20)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
