"""A serial line in bad repair, between a pyserial socket on the loopback interface and a link."""

import random
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from aotc.errors import ToolError


@dataclass
class Noise:
    """Each rate is a chance for each byte, but for `replay`, the chance that an earlier burst is sent again."""

    seed: int = 0
    drop: float = 0
    flip: float = 0
    repeat: float = 0
    replay: float = 0

    def __post_init__(self):
        self._random, self._earlier = random.Random(self.seed), []

    def __call__(self, data):
        spoiled, chance = bytearray(), self._random.random
        for byte in data:
            byte ^= (chance() < self.flip) << self._random.randrange(8)
            spoiled += bytes([byte]) * (0 if chance() < self.drop else 1 + (chance() < self.repeat))
        self._earlier = [*self._earlier[-8:], data]
        return bytes(spoiled) + (self._random.choice(self._earlier) if chance() < self.replay else b"")


@contextmanager
def proxy(link, to_device=bytes, to_host=bytes):
    """Yields a URL. What passes in each direction goes through that direction's function."""
    stopping = threading.Event()

    def forward_replies(client):
        with suppress(OSError, ToolError):
            while not stopping.is_set():
                if data := link.read():
                    client.sendall(to_host(data))

    def serve(server):
        client, _ = server.accept()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (replies := threading.Thread(target=forward_replies, args=[client])).start()
        with client, suppress(OSError):
            while data := client.recv(4096):
                link.write(to_device(data))
        stopping.set()
        replies.join()

    with socket.create_server(("127.0.0.1", 0)) as server:
        (requests := threading.Thread(target=serve, args=[server], daemon=True)).start()
        try:
            yield f"socket://127.0.0.1:{server.getsockname()[1]}"
        finally:
            stopping.set()
            requests.join(5)
