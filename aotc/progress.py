"""How a long job says how far it is."""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, share_done: float, /) -> None: ...
