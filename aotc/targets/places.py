"""Where the user asked for the parts of a model to go, among the memories of a board."""

from dataclasses import dataclass
from typing import NamedTuple

from aotc.plan import FastRam

MAIN_RAM, MAIN_FLASH = "ram", "flash"  # the memories that every board has


class ArenaHome(NamedTuple):
    """One of two arenas."""

    role: str  # "fast" or "slow", as the C has it
    memory: str
    section: str | None = None  # that puts an array there, unless it is the main RAM


@dataclass(frozen=True)
class Places:
    arenas: tuple[ArenaHome, ...] = ()  # none, or the fast one and the slow one, of which one is in the main RAM
    fast_ram: FastRam | None = None
    share_bytes: int | None = None  # about the most weights that a layer fetches at once; None reads them in place
    weights_memory: str = MAIN_FLASH  # where the weights' section goes
    kernels_memory: str = MAIN_FLASH
    weights_are_external: bool = False  # so that the main flash holds not even a copy

    @property
    def fetches(self) -> bool:
        return self.share_bytes is not None
