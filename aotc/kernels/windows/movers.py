"""The two routines with which an instruction set lets a strategy lay out windows in scratch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from aotc.asm import Routine

# Each has one named loop, whose count is its last parameter. That is at least 1.
FILL_PARAMETERS = ("int8_t *to", "int32_t word", "int bytes")
COPY_PARAMETERS = ("const int8_t *from", "int8_t *to", "int cells")
Fill = Annotated[Routine | None, FILL_PARAMETERS]
Copy = Annotated[Routine | None, COPY_PARAMETERS]


@dataclass(frozen=True)
class Cells:
    """Runs of bytes at equal steps, such as one input row's part of each column of a strip."""

    nbytes: int
    from_step: int = 0
    to_step: int = 0
    repeats: int = 1  # of each byte, for a depth multiplier

    @property
    def is_aligned(self) -> bool:
        """Whether every run starts and ends on a word."""
        return not (self.nbytes % 4 or self.from_step % 4 or self.to_step % 4)


@dataclass(frozen=True)
class Mover:
    fill: Callable[[], Routine]  # with the element that the word repeats
    copy: Callable[[Cells], Routine] | None = None
    # If not 0, `fill` writes whole words: from the one that holds `to`, and up to so many bytes too far.
    overrun: int = 0
