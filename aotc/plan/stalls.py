"""What a schedule waits for its code and constants, which come from a slow memory through a cache.

A layer reads its constants from end to end, again and again. Under least-recently-used eviction, such a sweep hits in
every set that can hold all its lines, and misses all the lines of every other set. So stalls follow from sizes alone.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

_STAGING_CYCLES, _STAGING_CYCLES_PER_BYTE = 80, 0.75  # to copy constants, beyond the wait for them
_FETCHED_BYTES_PER_CYCLE = 2.5


@dataclass(frozen=True)
class Route:
    """From a memory to the core."""

    cycles_per_byte: float = 0  # that misses
    cache_bytes: int = 0
    ways: int = 1

    def missed_share(self, own: int, other: int = 0) -> float:
        """Of a run of `own` bytes that is read in turn with one of `other` bytes, which may lie anywhere."""
        if not own or not self.cache_bytes:
            return 1
        way = self.cache_bytes / self.ways
        sets = product(_lines_in_a_set(own / way), _lines_in_a_set(other / way))
        return sum(lines * p * q for (lines, p), (others, q) in sets if lines + others > self.ways) * way / own


def _lines_in_a_set(mean: float) -> list[tuple[float, float]]:
    """Each count, with the share of the sets that have it."""
    whole, fraction = divmod(mean, 1)
    return [(whole, 1 - fraction), (whole + 1, fraction)]


@dataclass(frozen=True, eq=False)
class Footprint:
    """The code and the constants of a layer, in bytes by name. Layers share what has the same name."""

    code: Mapping[str, int] = field(default_factory=dict)
    constants: Mapping[str, int] = field(default_factory=dict)
    sweeps: float = 1  # how often it reads all its constants
    cycles: float = 0  # with no stalls
    stageable: str | None = None  # the constant that it could as well read from a copy in its scratch
    routines: frozenset[str] = frozenset()  # of its code, what could as well run from RAM

    @cached_property
    def code_bytes(self) -> int:
        return sum(self.code.values())

    @cached_property
    def constant_bytes(self) -> int:
        return sum(self.constants.values())

    @property
    def stageable_bytes(self) -> int:
        return self.constants[self.stageable] if self.stageable else 0

    @property
    def fetched_bytes(self) -> float:
        """Of the instructions that it executes."""
        return self.cycles * _FETCHED_BYTES_PER_CYCLE

    def without(self, names: Container[str]) -> "Footprint":
        """Each function is taken to run for a time that goes with its size."""
        code, constants = ({k: v for k, v in each.items() if k not in names} for each in (self.code, self.constants))
        cycles = self.cycles * sum(code.values()) / max(self.code_bytes, 1)
        stageable = self.stageable if self.stageable in constants else None
        return replace(self, code=code, constants=constants, cycles=cycles, stageable=stageable)


class Visit(NamedTuple):
    """How a schedule runs a layer."""

    footprint: Footprint
    bands: int = 1
    is_staged: bool = False  # whether each band first copies the stageable constant


@dataclass(frozen=True)
class Waits:
    """Of a board."""

    code: Route
    data: Route
    shares_cache: bool
    code_in_ram: float = 0  # cycles for each byte that is fetched there
    data_in_ram: float = 0
    resident_gain: float = 0  # the least cycles saved by a byte that is copied to RAM at start-up, if any can be
    moves_code: bool = False  # whether routines can be copied to a RAM where they run at full speed
    spare_ram_bytes: int = 0  # no RAM is spent on stalls that would take the model beyond this
    granted_ram_bytes: int = 0  # of those, what is there to be used: there is nothing to gain by leaving it
    other_ram_bytes: int = 0  # that the rest of the firmware is taken to use

    def stalls(self, visits: Iterable[Visit]) -> float:
        """Of layers that take turns."""
        tally = Tally(self)
        for visit in visits:
            tally.add(visit)
        return tally.cycles

    def staging_gain(self, footprint: Footprint, bands: int = 1) -> float:
        if not 0 < footprint.stageable_bytes < self.spare_ram_bytes or footprint.sweeps <= bands:
            return 0
        return max(0, self.in_bands(Visit(footprint, bands)) - self.in_bands(Visit(footprint, bands, is_staged=True)))

    def cycles_alone(self, footprint: Footprint, room: int) -> float:
        """Of a layer in one band, which stages its constants if that pays and they fit so many bytes."""
        gain = self.staging_gain(footprint) if footprint.stageable_bytes <= room else 0
        return footprint.cycles + self.in_bands(Visit(footprint)) - gain

    def hoped_cycles(self, footprint: Footprint, held_bytes: int, runs: int) -> float:
        """For each of a layer's runs, before there is a plan: it has the cache, and the RAM that it does not hold."""
        room = self.granted_ram_bytes - held_bytes
        if runs > 1:  # in a loop, which stages nothing
            footprint = replace(
                footprint, sweeps=runs * footprint.sweeps, cycles=runs * footprint.cycles, stageable=None
            )
        lighter = replace(footprint.without(footprint.routines), cycles=footprint.cycles)
        moved = footprint.code_bytes - lighter.code_bytes
        cycles = self.cycles_alone(footprint, room)
        if self.moves_code and self.code.cache_bytes and (moved <= room or not self.granted_ram_bytes):
            cycles = min(cycles, self.cycles_alone(lighter, room - moved) + moved * self.code.cycles_per_byte)
        return cycles / runs

    def in_bands(self, visit: Visit) -> float:
        """A layer's stalls and copying, but for what other layers evict between its bands."""
        own, bands, is_staged = visit
        staged, sweeps = is_staged * own.stageable_bytes, max(0, own.sweeps - bands)
        code, data = own.code_bytes, own.constant_bytes - staged
        if self.code.cache_bytes:
            cycles = code * self.code.cycles_per_byte + self.rereading(code, data, sweeps * code, sweeps * data)
        else:
            cycles = own.fetched_bytes * self.code.cycles_per_byte + self.rereading(0, data, 0, sweeps * data)
        copying = is_staged * bands * (_STAGING_CYCLES + _STAGING_CYCLES_PER_BYTE * staged)
        return (
            cycles + own.constant_bytes * self.data.cycles_per_byte + copying + own.sweeps * staged * self.data_in_ram
        )

    def rereading(self, code: int, data: int, code_read: float, data_read: float) -> float:
        """The stalls of reading so many bytes again, out of a working set of so many."""
        code_share = self.code.missed_share(code, data * self.shares_cache) if self.code.cache_bytes else 0
        data_share = self.data.missed_share(data, code * self.shares_cache)
        return code_read * code_share * self.code.cycles_per_byte + data_read * data_share * self.data.cycles_per_byte


class Tally:
    """The stalls of layers that take turns, as they are added one by one."""

    def __init__(self, waits: Waits) -> None:
        self._waits, self._in_bands = waits, 0.0
        self._code: dict[str, int] = {}
        self._constants: dict[str, int] = {}
        self._code_read = self._data_read = 0.0  # again, at the start of a band

    def add(self, visit: Visit) -> None:
        own = visit.footprint
        self._in_bands += self._waits.in_bands(visit)
        self._code_read += (visit.bands - 1) * own.code_bytes
        self._data_read += (min(visit.bands, own.sweeps) - 1) * own.constant_bytes
        self._code |= own.code
        self._constants |= own.constants

    @property
    def cycles(self) -> float:
        working_set = sum(self._code.values()), sum(self._constants.values())
        return self._in_bands + self._waits.rereading(*working_set, self._code_read, self._data_read)
