"""Runs agent firmware that was built for this computer."""

import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aotc.device.link import QueueLink
from aotc.device.process import excerpt, started, stop
from aotc.errors import ToolError


@contextmanager
def native_link(program: Path) -> Iterator[QueueLink]:
    """The program's standard input and output are the link. It ends by itself when its input closes."""
    pipe = subprocess.PIPE
    with started([program], stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0) as process:

        def write(data: bytes) -> None:
            assert process.stdin
            with suppress(OSError):  # `listen` reports the program's end
                process.stdin.write(data)

        def listen() -> None:
            assert process.stdout and process.stderr
            while data := process.stdout.read(4096):
                link.arrivals.put(data)
            complaint = excerpt(process.stderr.read().decode(errors="replace"))
            link.arrivals.put(ToolError(f"The model's program ended with status {process.wait()}. {complaint}".strip()))

        link = QueueLink("the host", write)
        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            yield link
        finally:
            stop(process)
            listener.join()
