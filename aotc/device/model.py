"""What the device side knows of a compiled model."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from aotc.targets.boards import Board
from aotc.targets.memories import Region, Sections
from aotc.targets.places import MAIN_RAM, ArenaHome

Case = Sequence[bytes]  # the bytes of each input, or of each output, of one inference


class Feed(NamedTuple):
    """Bytes of a streamed input, which must be in the arena when a step starts."""

    step: int
    arena_offset: int
    input_offset: int
    nbytes: int


@dataclass(frozen=True)
class Interface:
    """The outline of the C API that `name`.h declares."""

    name: str
    input_bytes: tuple[int, ...]
    output_bytes: tuple[int, ...]
    steps: int
    stateful: bool = False
    feeds: tuple[Feed, ...] = ()  # in order, and only for a model that takes its one input row by row
    arenas: tuple[ArenaHome, ...] = ()  # if it has two
    sections: Sections = field(default_factory=Sections)  # that the user chose for its code and its constants

    @property
    def macro(self) -> str:
        return self.name.upper()

    @property
    def other_arena(self) -> ArenaHome | None:
        """Of two, the one outside the main RAM."""
        return next((each for each in self.arenas if each.memory != MAIN_RAM), None)

    @property
    def main_arena_macro(self) -> str:
        return self._arena_macro(next((each for each in self.arenas if each.memory == MAIN_RAM), None))

    @property
    def other_arena_macro(self) -> str:
        return self._arena_macro(self.other_arena)

    def memories_on(self, board: Board) -> set[str]:
        """The names of those that hold any of it."""
        homes = {board.home_of(self.sections.code, "code"), board.home_of(self.sections.constants, "constants")}
        return homes | {each.memory for each in self.arenas}

    def _arena_macro(self, arena: ArenaHome | None) -> str:
        return f"{self.macro}_{arena.role.upper()}_ARENA_BYTES" if arena else f"{self.macro}_ARENA_BYTES"

    def feeds_between(self, first: int, end: int) -> Sequence[Feed]:
        """Those that are due in the steps from `first` up to but excluding `end`."""
        start, stop = (bisect_left(self.feeds, step, key=lambda feed: feed.step) for step in (first, end))
        return self.feeds[start:stop]


@dataclass(frozen=True)
class Firmware:
    """What is to be run, and how to build it."""

    files: Mapping[str, str]
    model: Interface
    build_id: int
    cc: str | None = None
    cflags: str = ""
    link: tuple[str, ...] = ()
    slot: Region | None = None  # where the section .aotc_slot goes, if the model is an image
    external_bytes: int = 0  # of its constants, which are not in the board's main flash
