import asyncio
import socket

import pytest
import uvloop

from purveyor.streams.retry import retry_forever


def test_a_write_to_a_connection_that_uvloop_has_closed_is_tried_again():
    async def main():
        ours, theirs = socket.socketpair()
        _, writer = await asyncio.open_connection(sock=ours)
        writer.close()
        await writer.wait_closed()
        theirs.close()
        writers = [writer]

        async def attempt():
            while writers:
                writers.pop().write(b"request")
            return "answered"

        with pytest.raises(RuntimeError):
            writer.write(b"request")
        return await retry_forever("asking", attempt)

    assert uvloop.run(main()) == "answered"
