"""An amqtt broker on loopback, for studies on one machine."""

import asyncio
import contextlib
import logging
import signal
import socket
import threading
from collections.abc import Iterator

from wattveil_protocol.errors import InputError
from wattveil_protocol.transport.broker_address import BrokerAddress
from wattveil_server.worker import Worker

_HOST = "127.0.0.1"


@contextlib.contextmanager
def embedded_broker() -> Iterator[BrokerAddress]:
    """Runs the broker in a worker process, and so on a core of its own. It yields the address."""
    with Worker() as worker:
        try:
            port = worker.run(_start)
        except Exception as error:
            raise InputError(
                f"the embedded broker did not start ({error}): use --broker URL or --transport memory"
            ) from None
        yield BrokerAddress("mqtt", _HOST, port)


def _start() -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends this process.
    logging.disable(logging.CRITICAL)
    loop = asyncio.new_event_loop()
    port = loop.run_until_complete(_listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return port


async def _listen() -> int:
    from amqtt.broker import Broker

    with socket.create_server((_HOST, 0)) as probe:
        port: int = probe.getsockname()[1]
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{_HOST}:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()
    return port
