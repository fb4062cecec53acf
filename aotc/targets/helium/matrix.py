"""Convolutions and dense layers, as dot products of a pixel's window with four filters at a time."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import LinearKernel, pad_to_multiple
from aotc.targets.assembly import Address, Register
from aotc.targets.helium.builder import EVEN, TWO_WORDS, VECTOR_BYTES, WORDS, Builder, Routine, bytes_access
from aotc.targets.helium.scaling import SUM_LANES, Finisher, Tail, as_bytes, scaling_of
from aotc.targets.helium.sweep import Sweep, Walk
from aotc.targets.helium.windows import STRIP_BUDGETS, Runs, Strips, Windows

_MAX_UNROLLED_VECTORS = 18
_PAIRS = ((0, 2), (1, 3))  # the lanes that one instruction fills from two general registers


@dataclass(frozen=True)
class Product:
    """A window is cut into vectors, of which only the first may be short. The first few stay in registers."""

    walk: Walk
    tail: Tail

    @property
    def lengths(self) -> list[int]:
        whole, last = divmod(self.walk.taps * self.walk.tap_step - 1, VECTOR_BYTES)
        return [last + 1] + [VECTOR_BYTES] * whole

    @property
    def resident(self) -> int:
        return min(len(self.lengths), 7 - max(self.tail.temporaries, 2))

    @property
    def streamed(self) -> int:
        return len(self.lengths) - self.resident

    @property
    def is_looped(self) -> bool:
        return len(self.lengths) > _MAX_UNROLLED_VECTORS

    def weights_in_reading_order(self, weights: Array) -> list[Array]:
        """From `[tile, filter, length]`. A short vector is filled up with what follows it, which meets zeros."""
        vectors = [pad_to_multiple(each, 4, axis=2) for each in np.split(weights, np.cumsum(self.lengths[:-1]), axis=2)]
        resident, streamed = vectors[: self.resident], vectors[self.resident :]
        lanes = [lane for pair in _PAIRS for lane in pair]
        return [each[:, lane] for each in streamed for lane in lanes] + [
            each[:, lane] for lane in lanes for each in resident
        ]


@cache
def product_routine(product: Product) -> Routine:
    summary = f"Multiplies each pixel's {sum(product.lengths)} inputs with {product.walk.channels} filters."
    sweep = Sweep("aotc_product", summary, product.walk, SUM_LANES, product.is_looped)
    asm = sweep.asm
    sums = asm.take_many("sum", SUM_LANES, among=EVEN)
    finisher = Finisher(asm, product.tail, sweep.constants)
    _load_bias(asm, sweep.constants, sums)
    with sweep.pixels():
        resident = _load_resident(sweep, product)
        with sweep.tiles(window_step=0):
            _add_streamed(sweep, product, sums)
            results = asm.vector("results")
            for low, high in _PAIRS:
                for lane in (low, high):
                    for length, inputs in zip(product.lengths, resident, strict=False):
                        _add_product(asm, sweep.constants, sums[lane], inputs, length)
                lanes = (Address(f"{{}}[{lane}]", results) for lane in (high, low))
                asm("vmov", *lanes, sums[low], sums[high])
            finisher.scale(results)
            finisher.to_halfwords(results)
            finisher.to_bytes(results)
            sweep.store(results)
            _load_bias(asm, sweep.constants, sums)  # the next tile's, so that it fills stalls in the tail
    return asm.finish()


def _load_bias(asm: Builder, constants: Register, sums: list[Register]) -> None:
    asm.load(TWO_WORDS, constants, *sums[:2])
    asm.load(TWO_WORDS, constants, *sums[2:])


def _load_resident(sweep: Sweep, product: Product) -> list[Register]:
    asm, vectors = sweep.asm, list[Register]()
    for length in product.lengths[: product.resident]:
        vectors.append(asm.vector(f"inputs{len(vectors)}"))
        if is_short := length < VECTOR_BYTES:
            with asm.scope():
                asm.mask(VECTOR_BYTES, asm.constant("length", length))
        with asm.stepping(sweep.window, length):
            asm.load(bytes_access(VECTOR_BYTES, product.walk.is_aligned), sweep.window, vectors[-1], is_masked=is_short)
    return vectors


def _add_streamed(sweep: Sweep, product: Product, sums: list[Register]) -> None:
    asm, trips = sweep.asm, product.streamed if product.is_looped else 1
    with asm.hardware_loop(trips):
        for _ in range(product.streamed // trips):
            with asm.scope():
                asm.load(
                    bytes_access(VECTOR_BYTES, product.walk.is_aligned), sweep.window, inputs := asm.vector("inputs")
                )
                for lane in (lane for pair in _PAIRS for lane in pair):
                    _add_product(asm, sweep.constants, sums[lane], inputs, VECTOR_BYTES)


def _add_product(asm: Builder, constants: Register, total: Register, inputs: Register, length: int) -> None:
    with asm.scope(), asm.stepping(constants, length + -length % 4):
        asm.load(WORDS, constants, weights := asm.vector("weights"))
        asm("vmladava.s8", total, inputs, weights)


class HeliumMatrix(LinearKernel):
    lead = 0

    def __init__(self, job: Job, strip_budget: int | None) -> None:
        """Without a budget for strips, it reads windows where they are."""
        super().__init__(job)
        layer, self.scaling = self.layer, job.shared(scaling_of)
        require(not layer.is_depthwise, "The layer is not depthwise.")
        self.windows: Windows
        if strip_budget is None:
            require(layer.groups == 1, "The layer has no groups.")
            self.windows = Runs(self.geometry)
        else:
            self.windows = Strips(self.geometry, layer.input.type.zero_point, strip_budget, layer.groups)
        self.scratch_bytes = self.windows.scratch_bytes
        self.product = Product(self.windows.walk, self.scaling.tail(may_be_scalar=True))

    def cycles(self, rows: int) -> float:
        return self.windows.cycles(rows, product_routine(self.product))

    def emit(self) -> Call:
        tiles, per_group = self.windows.walk.tiles(SUM_LANES), self.windows.walk.channels
        groups = [self._constants(tiles + group * per_group) for group in range(self.layer.groups)]
        return self.windows.call(product_routine(self.product), np.concatenate(groups))

    def _constants(self, filters: Array) -> Array:
        """For `filters[tile, lane]`. Each tile ends with the bias of the next, and the last with that of the first."""
        layer, tail = self.layer, self.product.tail
        matrix = self.windows.in_tap_order(layer.weights).reshape(layer.filters, -1).astype(np.int8)
        bias = as_bytes(layer.folded_bias[filters], np.int32)
        weights = self.product.weights_in_reading_order(matrix[filters])
        tiles = np.hstack([*weights, *self.scaling.lanes(tail, filters), np.roll(bias, -1, axis=0)])
        return np.concatenate([self.scaling.header(tail), bias[0], tiles.ravel()])


KERNELS = [partial(HeliumMatrix, strip_budget=budget) for budget in (None, *STRIP_BUDGETS)]
