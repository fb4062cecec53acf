"""What the planner is told, and what it answers."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aotc.plan.stalls import Footprint, Visit, Waits

Ints = NDArray[np.int64]

ARENA_ALIGNMENT = 8  # also that of every scratch area
SHORT_ROWS = 256  # a table with an entry for each of so many rows is small
TABLE_PERIODS = tuple(1 << bits for bits in range(11))  # after which a table of offsets can start again
SCRATCH_BYTES_PER_CYCLE = 0.5  # a guess: kernels keep in their scratch what their inner loops read
STEP_CYCLES = 60  # to fetch a step and call its kernel


class Arena(IntEnum):
    """A plan that has only one has the fast one."""

    FAST = 0
    SLOW = 1


class Address(NamedTuple):
    arena: Arena
    offset: int

    def plus(self, nbytes: int) -> "Address":
        return Address(self.arena, self.offset + nbytes)


class FastRam(NamedTuple):
    """What does not fit in it goes in a second, slow arena."""

    nbytes: int
    wait: float  # the cycles that each byte read or written there costs more

    def stalls(self, scratch_bytes: int, cycles: float) -> float:
        """Of a kernel, for a scratch that cannot be in the fast RAM."""
        return self.wait * cycles * SCRATCH_BYTES_PER_CYCLE if scratch_bytes > self.nbytes else 0


@dataclass(frozen=True, eq=False)
class Buffer:
    """Equal rows, each with its own lifetime."""

    name: str
    rows: int
    row_bytes: int
    alignment: int = 4
    is_contiguous: bool = False  # its rows must lie end to end
    is_given: bool = False  # it is written before the run
    is_kept: bool = False  # it is read after the run

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_bytes


Owner = Buffer | int  # of bytes in an arena: a buffer, or the layer whose scratch they are


@dataclass(frozen=True, eq=False)
class Access:
    """For each row y of a layer, the buffer rows `first[y]` up to but excluding `end[y]`."""

    buffer: Buffer
    first: Ints
    end: Ints

    @cached_property
    def users(self) -> tuple[Ints, Ints, Ints]:
        """The buffer rows that are touched at all, and for each the first and the last layer row to do so."""
        first_user, last_user = np.full((2, self.buffer.rows), -1)
        # Only the ends of a run of equal spans matter, or else reading a whole buffer would take quadratic time.
        changes = np.flatnonzero((np.diff(self.first) != 0) | (np.diff(self.end) != 0))
        run_starts, run_ends = np.append(0, changes + 1), np.append(changes, len(self.first) - 1)
        for users, ys in ((last_user, run_ends), (first_user, run_starts[::-1])):
            for y, first, end in zip(ys.tolist(), self.first[ys].tolist(), self.end[ys].tolist(), strict=True):
                users[first:end] = y
        touched = np.flatnonzero(last_user >= 0)
        return touched, first_user[touched], last_user[touched]


@dataclass(frozen=True, eq=False)
class Layer:
    """Work that can be done in bands of its `rows`, in order. `aotc.kernels.contract.Kernel` explains the fields."""

    name: str
    rows: int
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    cycles: Callable[[int], float]  # for one band of so many rows
    scratch_bytes: int = 0
    carries_scratch: bool = False
    lead: int | None = None
    in_place: tuple[Buffer, ...] = ()
    row_multiple: int = 1
    is_barrier: bool = False  # it runs after all the layers before it, and before all those after
    footprint: Footprint = field(default_factory=Footprint)

    @property
    def staging_offset(self) -> int:
        """Where in its scratch a copy of its constants goes."""
        return self.scratch_bytes + -self.scratch_bytes % ARENA_ALIGNMENT

    @property
    def staged_scratch_bytes(self) -> int:
        return self.staging_offset + self.footprint.stageable_bytes

    @cached_property
    def step_cycles(self) -> Callable[[int], float]:
        return cache(lambda rows: STEP_CYCLES + self.cycles(rows))


@dataclass(frozen=True, eq=False)
class Problem:
    buffers: Sequence[Buffer]
    layers: Sequence[Layer]  # in an order in which they can run
    waits: Waits | None = None  # unless all its memories are as fast as the core
    fast_ram: FastRam | None = None

    def staging(self, indices: Set[int]) -> "Problem":
        """With room in these layers' scratch for their constants."""
        layers = list(self.layers)
        for index in indices:
            layers[index] = replace(layers[index], scratch_bytes=layers[index].staged_scratch_bytes)
        return replace(self, layers=layers) if indices else self

    @cached_property
    def handed_on(self) -> Ints:
        """Entry i is the bytes that the layers before i hand on to the rest."""
        changes = np.zeros(len(self.layers) + 2, np.int64)
        for buffer, (first, last) in self.reach.items():
            changes[first + 1] += buffer.nbytes
            changes[last + 1] -= buffer.nbytes
        return changes.cumsum()[:-1]

    @cached_property
    def edge_bytes(self) -> int:
        """All that is given or all that is kept, whichever is more. No plan needs less."""
        given = sum(buffer.nbytes for buffer in self.buffers if buffer.is_given)
        return max(given, sum(buffer.nbytes for buffer in self.buffers if buffer.is_kept))

    @cached_property
    def writers(self) -> Mapping[Buffer, list[tuple[int, Access]]]:
        return self._by_buffer([layer.writes for layer in self.layers])

    @cached_property
    def readers(self) -> Mapping[Buffer, list[tuple[int, Access]]]:
        return self._by_buffer([layer.reads for layer in self.layers])

    @cached_property
    def reach(self) -> Mapping[Buffer, tuple[int, int]]:
        """The first and the last layer to touch each buffer. The caller counts as one before and one after them all."""
        reach = {}
        for buffer in self.buffers:
            users = [index for index, _ in (*self.writers[buffer], *self.readers[buffer])]
            users += [-1] * buffer.is_given + [len(self.layers)] * buffer.is_kept
            reach[buffer] = min(users), max(users)
        return reach

    def _by_buffer(self, accesses: list[tuple[Access, ...]]) -> dict[Buffer, list[tuple[int, Access]]]:
        found: dict[Buffer, list[tuple[int, Access]]] = {buffer: [] for buffer in self.buffers}
        for index, of_layer in enumerate(accesses):
            for access in of_layer:
                found[access.buffer].append((index, access))
        return found


class Step(NamedTuple):
    """One band: the rows `first` up to but excluding `end` of a layer."""

    layer: int
    first: int
    end: int


@dataclass(frozen=True, eq=False)
class Plan:
    steps: Sequence[Step]
    row_offsets: Mapping[Buffer, Ints]  # each offset is from the start of its owner's arena
    scratch_offsets: Mapping[int, int]  # by layer
    arena_bytes: int  # of both, if there are two
    live_bytes: int  # the most that are in use at once: no placement of these steps needs less
    cycles: float  # estimated, stalls included
    peak_tick: int = 0  # as `Timeline` counts
    busiest_step: int = 0
    busiest_buffers: Sequence[tuple[str, int]] = ()  # the live bytes of each at the peak, most first
    staged: Set[int] = frozenset()  # the layers that copy their constants to their scratch
    visits: Sequence[Sequence[Visit]] = ()  # where there are waits: for each run of layers that take turns
    slow_bytes: int = 0  # none if there is one arena
    in_slow: Set[Owner] = frozenset()

    def arena_of(self, owner: Owner) -> Arena:
        return Arena.SLOW if owner in self.in_slow else Arena.FAST

    def address(self, owner: Owner) -> Address:
        """Of a buffer's first row, or of a layer's scratch."""
        offset = self.row_offsets[owner][0] if isinstance(owner, Buffer) else self.scratch_offsets[owner]
        return Address(self.arena_of(owner), int(offset))

    def extent(self, arena: Arena) -> range:
        """Where it lies when the two are `joined`."""
        fast_bytes = self.arena_bytes - self.slow_bytes
        return range(fast_bytes, self.arena_bytes) if arena is Arena.SLOW else range(fast_bytes)

    def joined(self) -> "Plan":
        """With one arena, in which the slow one follows the fast one."""
        shifted = self._shifted(lambda owner: self.extent(self.arena_of(owner)).start)
        return replace(shifted, slow_bytes=0, in_slow=frozenset())

    def moved(self, to: Address) -> "Plan":
        """For a lone arena that lies within another plan's."""
        owners: list[Owner] = [*self.row_offsets, *self.scratch_offsets]
        in_slow = frozenset(owners if to.arena is Arena.SLOW else ())
        return replace(self._shifted(lambda _: to.offset), in_slow=in_slow)

    def _shifted(self, by: Callable[[Owner], int]) -> "Plan":
        rows = {buffer: offsets + by(buffer) for buffer, offsets in self.row_offsets.items()}
        scratch = {layer: start + by(layer) for layer, start in self.scratch_offsets.items()}
        return replace(self, row_offsets=rows, scratch_offsets=scratch)
