"""What float tiles have in common. They are written once, for any `FloatUnit`, since those differ only in spelling."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from aotc.asm import Address, Function, InstructionSet, Microarchitecture, Register, at
from aotc.asm.instruction_set import FLOAT, WORD
from aotc.ir import Array
from aotc.kernels.code import Struct
from aotc.kernels.contract import Job
from aotc.kernels.linear import linear_layer
from aotc.kernels.packing import joined, pad_to_multiple
from aotc.kernels.windows import WindowMicroKernel, Windows, WindowTile


class Product(NamedTuple):
    total: Register
    weights: Register
    values: Register


class FloatUnit(ABC):
    """How an instruction set spells float arithmetic. A register has a channel in each of its `lanes`."""

    isa: ClassVar[InstructionSet]
    lanes: ClassVar[int] = 1
    is_specialised: ClassVar[bool] = False  # as for a `WindowTile`
    load: ClassVar[str]
    store: ClassVar[str]

    def tuned_for(self, core: Microarchitecture | None) -> "FloatUnit":
        """The spelling that is fastest on that core, with the same lanes."""
        return self

    def take(self, asm: Function, role: str) -> Register:
        return asm.take(role, FLOAT)

    def load_value(self, asm: Function, pointer: Register) -> Register:
        """The next float, in a new register by which all lanes can be multiplied."""
        asm.stream(self.load, value := self.take(asm, "value"), pointer)
        return value

    def load_uniform(self, asm: Function, address: Address) -> Register:
        """One float, in all lanes of a new register."""
        asm(self.load, register := self.take(asm, "uniform"), address)
        return register

    def transfer(self, asm: Function, mnemonic: str, data: Register, pointer: Register, lanes: int) -> None:
        """Loads or stores the first so many lanes, and moves the pointer past a whole register."""
        asm.stream(mnemonic, data, pointer)

    def maximum(self, asm: Function, total: Register, values: Register) -> None:
        self.replace_if_greater(asm, total, values, values, total)

    @abstractmethod
    def multiply_add(self, asm: Function, products: Sequence[Product]) -> None: ...

    @abstractmethod
    def replace_if_greater(self, asm: Function, total: Register, bound: Register, a: Register, b: Register) -> None:
        """`total` becomes `bound` where `a > b`, which no NaN is."""


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatHeader(Struct):
    """Each block of filters follows: its biases, then each tap's weights, all in whole registers."""

    blocks: int  # whole ones
    rounds: int  # of the loop over taps
    low: int  # the bits of a float
    high: int

    @classmethod
    def of(cls, bounds: tuple[float, float], blocks: int = 0, rounds: int = 0) -> Self:
        low, high = np.array(bounds, np.float32).view(np.int32).tolist()
        return cls(blocks=blocks, rounds=rounds, low=low, high=high)


@contextmanager
def counted_by_header(asm: Function, field: str) -> Iterator[None]:
    with asm.scope(), asm.counted(asm.load(field, at(asm.arguments[0], FloatHeader.offset_of(field))), field):
        yield


@dataclass(frozen=True)
class Blocks:
    """A layer's filters, in whole blocks and then a narrower one."""

    unit: FloatUnit
    filters: int  # in a whole block, or 0 if there is none
    last: int
    has_low: bool
    has_high: bool

    @classmethod
    def of(cls, unit: FloatUnit, filters: int, block: int, bounds: tuple[float, float]) -> Self:
        return cls(unit, block * (filters >= block), filters % block, bounds[0] > -math.inf, bounds[1] < math.inf)

    def lanes(self, filters: int) -> list[int]:
        """Of each register of a block."""
        return [min(self.unit.lanes, filters - first) for first in range(0, filters, self.unit.lanes)]

    def start(self, asm: Function, weights: Register, filters: int, pixels: int) -> list[list[Register]]:
        """Sums `[pixel][register]`, from the biases."""
        unit, registers = self.unit, range(len(self.lanes(filters)))
        sums = [[unit.take(asm, f"sum{pixel}_{index}") for index in registers] for pixel in range(pixels)]
        for of_pixel in sums:
            for index, total in enumerate(of_pixel):
                asm(unit.load, total, at(weights, WORD * unit.lanes * index))
        asm.skip(weights, WORD * unit.lanes * len(registers))
        return sums

    def clamp(self, asm: Function, header: Register, sums: Sequence[Register]) -> None:
        for name in ["low"] * self.has_low + ["high"] * self.has_high:
            with asm.scope():
                bound = self.unit.load_uniform(asm, at(header, FloatHeader.offset_of(name)))
                for total in sums:
                    self.unit.replace_if_greater(
                        asm, total, bound, *((bound, total) if name == "low" else (total, bound))
                    )

    def store(self, asm: Function, sums: Sequence[Register], out: Register, filters: int) -> None:
        with asm.stepping(out, WORD * filters):
            for total, lanes in zip(sums, self.lanes(filters), strict=True):
                self.unit.transfer(asm, self.unit.store, total, out, lanes)


class FloatMicroKernel(WindowMicroKernel):
    """Of a layer with weights."""

    rounds = 0

    def __init__(self, job: Job, tile: WindowTile, windows: Windows, unit: FloatUnit) -> None:
        super().__init__(job, tile, windows)
        self.layer, filters = job.shared(linear_layer), int(windows.passes.shape[1])
        self.whole, self.blocks = (
            filters // tile.channels,
            Blocks.of(unit.tuned_for(tile.tuning), filters, tile.channels, self.layer.float_bounds),
        )

    def counts(self, pixels: int) -> dict[str, float]:
        return super().counts(pixels) | {"blocks": self.whole, "rounds": self.rounds}

    def constants(self, filters: Array) -> Array:
        layer, channels = self.layer, self.tile.channels
        matrix = self.windows.in_tap_order(layer.weights).reshape(layer.filters, -1)
        table = np.column_stack([layer.bias, matrix]).astype("<f4")[filters]
        blocks = np.split(table, range(channels, len(filters), channels))
        header = FloatHeader.of(layer.float_bounds, self.whole, self.rounds)
        return joined(header.as_header(), *(pad_to_multiple(each, self.blocks.unit.lanes).T for each in blocks))
