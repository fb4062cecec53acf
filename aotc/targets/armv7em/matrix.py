"""Convolutions and dense layers: patches are widened to 16 bits in scratch, then multiplied by all the filters."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call, Int8s, Int32s, Struct, define
from aotc.kernels.contract import Job, require, required
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear import LinearLayer, linear_layer, pad_to_multiple
from aotc.targets.armv7em import multiply, widen
from aotc.targets.armv7em.linear import (
    CALL_CYCLES,
    DRIVER_FRAME_BYTES,
    HERE,
    DspLinear,
    as_words,
    function_type,
    inner_columns,
)
from aotc.targets.armv7em.multiply import Multiply, unrolled_blocks
from aotc.targets.armv7em.products import FILTERS, Block, Packing
from aotc.targets.armv7em.tails import Tail, cheapest_tail, double_tail
from aotc.targets.armv7em.widen import Widen, in_widened_order

_CHUNK_PRODUCTS = 8192  # so many make the calls for a chunk of patches negligible
_CHUNK_BYTES = 1024
_TAIL_CODE_BYTES = 300


@dataclass(frozen=True, kw_only=True, eq=False)
class DspMatrixParams(Struct):
    geometry: Geometry
    pixels: int  # in a tile
    chunk: int  # tiles of pixels that are widened at once
    blocks: int
    patch_bytes: int  # of one tile of pixels
    weights: Int32s
    group_words: int


@dataclass(frozen=True, kw_only=True, eq=False)
class DspWindowParams(DspMatrixParams):
    depth: int
    group_filters: int
    row_runs: int
    run_length: int
    run_bytes: int  # once widened
    inner_first: int
    inner_end: int
    padding: Int8s  # a run of zero points


@dataclass(frozen=True, eq=False)
class _Arithmetic:
    weights: Array  # [group, filter, value], with whole tiles of filters and the values in widened order
    packing: Packing
    tail: Tail
    shares_tail: bool


def _row_runs(layer: LinearLayer) -> int:
    """Into how many runs of neighbouring bytes one row of a window falls."""
    return 1 if layer.groups == 1 and layer.geometry.dilation_x == 1 else layer.geometry.kernel_width


def _arithmetic(job: Job) -> _Arithmetic | None:
    layer = job.shared(linear_layer)
    stairs, group_filters = required(layer.staircase, "The sums are requantized."), layer.filters // layer.groups
    runs = layer.weights.reshape(layer.filters, layer.geometry.kernel_height * _row_runs(layer), -1)
    weights = pad_to_multiple(in_widened_order(runs).reshape(layer.groups, group_filters, -1), FILTERS, axis=1)
    # Where each weight is used only once, the tail's cycles count for little beside its flash.
    may_share = stairs.is_per_tensor and layer.geometry.out_height * layer.geometry.out_width == 1
    for packing in Packing:
        if packing.holds(weights.reshape(-1, weights.shape[-1])):
            scale_bits = np.tile(packing.scale_bits(group_filters), layer.groups)
            if may_share and (tail := double_tail(stairs, scale_bits)) and not np.ptp(tail.constants, axis=0).any():
                return _Arithmetic(weights, packing, tail, shares_tail=True)
            if tail := cheapest_tail(stairs, scale_bits):
                return _Arithmetic(weights, packing, tail, shares_tail=False)
    return None


class DspMatrix(DspLinear):
    def __init__(self, job: Job, pixels: int) -> None:
        super().__init__(job)
        layer, geometry = self.layer, self.geometry
        require(not layer.is_depthwise, "The layer is not depthwise.")
        self.arithmetic = required(job.shared(_arithmetic), "A high-word formula gives the requantized sums.")
        self.block = Block(pixels, self.arithmetic.packing)
        self.blocks = -(-len(self.arithmetic.weights[0, 0]) // (2 * self.block.steps))
        self.tiles = layer.groups * len(self.arithmetic.weights[0]) // FILTERS
        self.is_direct = geometry.is_pointwise and layer.groups == 1
        self.runs = geometry.kernel_height * _row_runs(layer)
        self.widen = Widen(layer.patch_length // self.runs, pixels, self.blocks * self.block.patch_bytes)
        pairs_rows = pixels == 2 and geometry.out_width % 2 == 1
        self.lead, self.row_multiple = int(pairs_rows), 1 + pairs_rows
        self.chunk = self._chunk(geometry.out_width if pairs_rows else geometry.out_width // pixels)
        edge_bytes = 4 + self.widen.length if geometry.pad_left or geometry.pad_right else 0
        self.scratch_bytes = self.chunk * self.widen.patch_bytes + edge_bytes

    def _chunk(self, length: int) -> int:
        """Divides a run of pixels evenly. The outputs of a group are not contiguous, so groups go one by one."""
        wanted = -(-_CHUNK_PRODUCTS * self.runs // (self.layer.matrix.size * self.block.pixels))
        most = 1 if self.layer.groups > 1 else max(1, min(wanted, _CHUNK_BYTES // self.widen.patch_bytes))
        return -(-length // -(-length // most))

    @property
    def multiply(self) -> Multiply:
        geometry, arithmetic = self.geometry, self.arithmetic
        # A function of its own saves about 20 cycles on each tile, which is worth a byte of code.
        all_tiles = geometry.out_height * geometry.out_width * self.tiles / self.block.pixels
        is_busy = all_tiles >= _TAIL_CODE_BYTES + self.blocks * self.block.code_bytes
        is_unrolled = is_busy and self.blocks <= unrolled_blocks(self.block)
        last_filters = (self.layer.filters // self.layer.groups - 1) % FILTERS + 1
        blocks = self.blocks if is_unrolled else None
        return Multiply(self.block, arithmetic.tail.formula, arithmetic.shares_tail, last_filters, blocks)

    def cycles(self, rows: int) -> float:
        width, pixels = self.geometry.out_width, self.block.pixels
        pairs, singles = divmod(rows, 2) if self.row_multiple == 2 else (0, rows)
        passes = pairs * self._pass_cycles(width) + singles * self._pass_cycles(-(-width // pixels))
        return CALL_CYCLES + passes + self.clamping_cycles(rows)

    def _pass_cycles(self, length: int) -> float:
        """For one run of pixels, or for the two that share tiles."""
        pixels, groups, chunks = self.block.pixels, self.layer.groups, -(-length // self.chunk)
        looping = 0 if self.multiply.blocks else 10 + 8 * -(-self.blocks // unrolled_blocks(self.block))
        finishing = 28 + FILTERS * pixels * (self.arithmetic.tail.cycles + 1.5)
        products = 14 + self.tiles * (self.blocks * self.block.cycles + looping + finishing)
        edges = (1 - len(inner_columns(self.geometry)) / self.geometry.out_width) * length
        calls = chunks * 30 if self.is_direct else (chunks + edges) * (70 + 45 * self.runs) + edges * 50 * self.runs
        widening = groups * pixels * (calls + length * self.runs * self.widen.cycles)
        return 60 + chunks * groups * 70 + widening + length * products

    def emit(self) -> Call:
        parameters = self._parameters()
        context: dict[str, Any] = {
            "Params": type(parameters),
            "Geometry": Geometry,
            "widen_t": function_type("aotc_widen_function", widen.PARAMETERS),
            "multiply_t": function_type("aotc_multiply_function", multiply.PARAMETERS),
            "frame_bytes": DRIVER_FRAME_BYTES,
        }
        gather = None if self.is_direct else define(HERE / "gather.c.j2", "aotc_dsp_gather", **context)
        name = "aotc_dsp_pointwise_rows" if self.is_direct else "aotc_dsp_conv_rows"
        driver = define(HERE / "matrix_rows.c.j2", name, is_direct=self.is_direct, gather=gather, **context)
        return self.call(driver, [self.widen.definition(), self.multiply.definition()], parameters)

    def _parameters(self) -> DspMatrixParams:
        layer, weights, inner = self.layer, self._packed(), inner_columns(self.geometry)
        common = DspMatrixParams(
            geometry=self.geometry,
            pixels=self.block.pixels,
            chunk=self.chunk,
            blocks=self.blocks,
            patch_bytes=self.widen.patch_bytes,
            weights=weights.ravel(),
            group_words=weights.shape[1],
        )
        if self.is_direct:
            return common
        return DspWindowParams(
            **common.values(),
            depth=layer.depth,
            group_filters=layer.filters // layer.groups,
            row_runs=_row_runs(layer),
            run_length=self.widen.length,
            run_bytes=-(-self.widen.length // 2) * 4 * self.block.pixels,
            inner_first=inner.start,
            inner_end=inner.stop,
            padding=np.full(self.widen.length * self.geometry.is_padded, layer.input.type.zero_point, np.int8),
        )

    def _packed(self) -> Array:
        """`[group, word]`."""
        groups, arithmetic = self.layer.groups, self.arithmetic
        packing, tail = arithmetic.packing, arithmetic.tail

        def by_tile(values: Array) -> Array:
            grouped = values.reshape(groups, self.layer.filters // groups, -1)
            return pad_to_multiple(grouped, FILTERS, axis=1).reshape(self.tiles, -1)

        biases = by_tile(self.biases(tail, np.tile(packing.scale_bits(self.layer.filters // groups), groups)))
        if packing is Packing.MERGED:
            biases[:, 1::2] += biases[:, 0::2]
        weights = pad_to_multiple(arithmetic.weights, 2 * self.block.steps, axis=2)
        words = packing.pack(weights.reshape(self.tiles * FILTERS, -1))
        if arithmetic.shares_tail:
            return as_words(tail.constants[:1].repeat(groups, axis=0), as_words(biases, words).reshape(groups, -1))
        return as_words(biases, words, by_tile(tail.constants)).reshape(groups, -1)


KERNELS = [partial(DspMatrix, pixels=2), partial(DspMatrix, pixels=1)]
