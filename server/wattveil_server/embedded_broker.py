"""An amqtt broker on loopback, for studies on one machine.

It has a process of its own, and so a core of its own. It ends when its parent closes its standard input,
which also happens if the parent is killed.
"""

import asyncio
import contextlib
import logging
import socket
import subprocess
import sys
from collections.abc import Iterator

from wattveil_protocol.errors import InputError
from wattveil_protocol.transport.broker_address import BrokerAddress

_HOST = "127.0.0.1"


@contextlib.contextmanager
def embedded_broker() -> Iterator[BrokerAddress]:
    # In a session of its own, Ctrl-C reaches the parent alone.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            port = process.stdout.readline().strip() if process.stdout else ""
            if not port.isdigit():
                raise InputError("the embedded broker did not start: use --broker URL or --transport memory")
            yield BrokerAddress("mqtt", _HOST, int(port))
        finally:
            process.kill()


async def _serve() -> None:
    from amqtt.broker import Broker

    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{_HOST}:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()
    print(port, flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    asyncio.run(_serve())
