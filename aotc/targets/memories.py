"""A board's memories: where each is, what may live there, and what a read of it costs."""

import re
from dataclasses import astuple, dataclass
from typing import Literal

from aotc.errors import InputError
from aotc.records import Count

Kind = Literal["code", "constants"]  # of what a model gives the linker

_MOST_WAIT_CYCLES = 100_000
_MOST_CACHE_LINES = 1 << 16


@dataclass(frozen=True)
class Region:
    origin: Count
    bytes: Count

    def __post_init__(self) -> None:
        if not self.bytes or self.end > 1 << 32:
            raise InputError(f"{self.bytes} bytes at {self.origin:#x} is not a region of a 32-bit memory map.")

    @property
    def end(self) -> int:
        return self.origin + self.bytes

    def holds(self, other: "Region") -> bool:
        return self.origin <= other.origin and other.end <= self.end

    def overlaps(self, other: "Region") -> bool:
        return self.origin < other.end and other.origin < self.end


@dataclass(frozen=True)
class Cache:
    """Set-associative. It is taken to evict the line that was least recently used."""

    bytes: Count
    line_bytes: Count
    ways: Count

    def __post_init__(self) -> None:
        if self.line_bytes < 4 or self.line_bytes.bit_count() != 1:
            raise InputError(f"A cache's line_bytes must be a power of two from 4 up, not {self.line_bytes}.")
        if not self.ways or not self.bytes or self.bytes % (self.line_bytes * self.ways):
            raise InputError(f"A cache of {self.bytes} bytes cannot have {self.ways} ways of whole lines.")
        if self.lines > _MOST_CACHE_LINES:
            raise InputError(f"A cache may have up to {_MOST_CACHE_LINES:,} lines, not {self.lines:,}.")

    @property
    def lines(self) -> int:
        return self.bytes // self.line_bytes


@dataclass(frozen=True)
class Sections:
    """What may live in a memory, each by the start of the names of the linker sections that go there."""

    code: str | None = None
    constants: str | None = None
    arena: str | None = None

    def __post_init__(self) -> None:
        for name in astuple(self):
            if name is not None and not re.fullmatch(r"[A-Za-z0-9_.]+", name):
                raise InputError(f"The section name {name!r} may hold only letters, digits, dots and underscores.")

    @property
    def copied(self) -> tuple[str, ...]:
        """Those that start-up code must fill, if the memory is a RAM."""
        return tuple(dict.fromkeys(filter(None, (self.code, self.constants))))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, astuple(self))))


@dataclass(frozen=True)
class Memory(Region):
    """docs/boards.md describes each field. A wait is for a line that misses the cache, or for a word without one."""

    sections: Sections = Sections()
    mapped: bool = True  # if not, only a driver can read it, and `origin` is where its image is linked
    persistent: bool = False  # whether it is programmed, like flash, rather than filled at start-up
    wait_cycles: Count = 0
    fetch_wait_cycles: Count | None = None  # for straight code, where that differs
    cache: Cache | None = None  # for code, and for data unless that has its own
    data_cache: Cache | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.jump_wait > _MOST_WAIT_CYCLES:
            raise InputError(f"A memory's waits are in cycles of the core, and at most {_MOST_WAIT_CYCLES:,}.")
        if not self.mapped and (self.sections.code or self.sections.arena):
            raise InputError("A memory that is not mapped can hold only constants.")
        if self.persistent and self.sections.arena:
            raise InputError("A persistent memory is one like flash, and cannot hold an arena.")

    @property
    def is_volatile(self) -> bool:
        """Of a memory other than the main flash."""
        return self.mapped and not self.persistent

    @property
    def fetch_wait(self) -> int:
        """For code that follows on from what ran before it."""
        return self.wait_cycles if self.fetch_wait_cycles is None else self.fetch_wait_cycles

    @property
    def jump_wait(self) -> int:
        """For code that is jumped to, which cannot have been fetched ahead."""
        return max(self.wait_cycles, self.fetch_wait)

    @property
    def cache_for_data(self) -> Cache | None:
        return self.data_cache or self.cache
