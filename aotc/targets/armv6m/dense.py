"""A matrix product for one pixel at a time: for dense layers, and for any layer with 16-bit inputs."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, Register, Routine
from aotc.asm.armv6m import ARMV6M, HIGH, far_branch, load_next, to_high
from aotc.asm.instruction_set import WORD
from aotc.ir import Array, DType
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import as_bytes
from aotc.kernels.windows import Indirection, Windows
from aotc.targets.armv6m import patches, products
from aotc.targets.armv6m.binary import ADDER
from aotc.targets.armv6m.frames import Header, Slots, each_turn, fetch_high
from aotc.targets.armv6m.products import FORMATS, QUAD, TILE, UNROLLED_DEPTH, Block, Patch, TelescopedProduct
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory, Form, finish_sums, limit

_SAFE_CHUNK = 256  # so many products of 16 bits by 8 fit a word


class _Shape(NamedTuple):
    block: Block
    size: int  # of an input
    widens: bool
    unit: int  # the bytes in which taps are gathered, or 0 if they are read where they are
    thin_units: int  # of a tap, if they need no loop
    is_odd: bool
    has_long_sums: bool
    form: Form
    slots: Slots


class PixelProduct(TelescopedProduct):
    """The patch stays as narrow as it is, and each tile telescopes it.

    Sums that may not fit a word are added up in two, chunk by chunk, and then saturated to one.
    """

    widens = False

    def __init__(self, job: Job, tile: LinearTile, windows: Windows, epilogue: EpilogueFactory) -> None:
        super().__init__(job, tile, windows, epilogue)
        layer, size, places = self.layer, windows.slide.dtype.size, {}
        self.quads, self.has_long_sums = -(-layer.patch_length // QUAD), not self.stairs.fits_int32
        stored_size = WORD if self.widens else size
        needs_no_copy = layer.depth % QUAD == 0 and (self.widens or self.geometry.taps == 1)
        self.unit = 0 if needs_no_copy else WORD if layer.depth * size % WORD == 0 else size
        if self.widens or self.unit:
            self.workspace_bytes = end = QUAD * self.quads * stored_size
            places = {"patch": 0, "patch_end": end, "gathered": end - QUAD * self.quads * size}
        if self.widens:
            self.require_modest_workspace()
        if self.has_long_sums:
            require(not self.block.has_lifts and layer.patch_length < 2**16, "The correction of long sums is a shift.")
            self.values["chunk_bytes"] = _SAFE_CHUNK * stored_size
        self.header = Header(windows, self.values, **places)

    def generate(self) -> Routine:
        slide, is_long = self.windows.slide, self.has_long_sums
        thin_units = slide.depth_bytes // self.unit if self.unit and self.layer.depth <= UNROLLED_DEPTH else 0
        layout = slide.dtype.size, self.widens, self.unit, thin_units, self.quads % 2 == 1 and not is_long
        return _routine(_Shape(self.block, *layout, is_long, self.epilogue.form, self.header.slots))

    def counts(self, pixels: int) -> dict[str, float]:
        chunks = -(-self.layer.patch_length // _SAFE_CHUNK)
        return {
            "pixels": pixels,
            "taps": self.geometry.taps,
            "units": self.windows.slide.depth_bytes / max(self.unit, 1),
            "tap_quads": self.layer.depth / QUAD,
            "quads": self.quads,
            "tiles": self.tiles,
            "quad_pairs": self.quads / 2,
            "chunks": chunks,
            "chunk_quads": self.quads / chunks,
        }

    def constants(self, filters: Array) -> Array:
        bias, length = self.layer.folded_bias, QUAD * self.quads
        if self.has_long_sums:
            return self.stream(filters, length, np.zeros_like(bias), before=as_bytes(bias[:, None], np.int64))
        return self.stream(filters, length, bias)


class WidenedProduct(PixelProduct):
    """The patch is telescoped once, into words."""

    widens = True


@cache
def _routine(shape: _Shape) -> Routine:
    block, out_size = shape.block, shape.form.output.size
    summary = f"Each pixel against all filters, {block.filters} at a time."
    asm = Function(ARMV6M, "aotc_pixel_product", Indirection.PARAMETERS, summary)
    with each_turn(asm, shape.slots):
        total = to_high(asm, asm.constant("total", 0))
        _lay_out(asm, shape, total)
        if not shape.has_long_sums:
            with asm.scope():
                asm.move(total, products.correction_from(asm, block, total))
        end, stream = fetch_high(asm, "patch_end"), asm.fetch("stream")
        load = products.load_words if shape.widens else partial(_load_and_telescope, shape=shape)
        with products.each_tile(asm, block.filters * out_size):
            sums = asm.take_many("sum", block.filters, HIGH)
            with asm.scope():
                patch = Patch(load, asm.fetch("patch"), end)
                if shape.has_long_sums:
                    _multiply_long(asm, block, patch, stream, sums, total)
                else:
                    products.start_sums(asm, block, sums, asm.reuse(total, "correction"), stream)
                    products.multiply(asm, block, patch, stream, sums, shape.is_odd)
            finish_sums(asm, shape.form, sums, stream, asm.fetch("cursor"), out_size)
    return asm.finish()


def _load_and_telescope(asm: Function, source: Register, shape: _Shape) -> list[Register]:
    values = patches.load_narrow(asm, source, shape.size)
    products.telescope(asm, values, shape.block.bits)
    return values


def _lay_out(asm: Function, shape: _Shape, total: Register) -> None:
    load = partial(patches.load_narrow, size=shape.size)
    if shape.thin_units:
        patches.gather_thin(asm, shape.unit, shape.thin_units)
    elif shape.unit:
        patches.gather(asm, shape.unit)
    elif shape.widens:
        patches.widen_taps(asm, load, total, shape.block.bits)
        return
    else:
        patches.point_at_input(asm)
    with asm.scope():
        end, source = fetch_high(asm, "patch_end"), asm.fetch("gathered" if shape.unit else "patch", "source")
        target = asm.fetch("patch", "target") if shape.widens else None
        products.scan(asm, Patch(load, source, end), total, target, shape.block.bits, "quads")


def _multiply_long(
    asm: Function, block: Block, patch: Patch, stream: Register, sums: list[Register], total: Register
) -> None:
    """The stream starts with each filter's bias, in two words."""
    with asm.scope():
        asm.move(low := asm.take("correction"), total)
        asm("negs", low, low)
        asm("asrs", high := asm.take("correction_high"), low, 33 - block.bits)
        asm("lsls", low, low, block.bits - 1)
        for index in range(block.filters):
            load_next(asm, stream, *(bias := [asm.take(f"low{index}"), asm.take(f"high{index}")]))
            _add_long(asm, bias, low, high)
    with asm.loop("chunks") as top:
        with asm.scope():
            asm("add", end := asm.fetch("chunk_bytes", "chunk_end"), patch.pointer)
            limit(asm, end, "bls", asm.fetch("patch_end"))
            asm.move(patch.end, end)
            zero = asm.constant("zero", 0)
            for each in sums:
                asm.move(each, zero)
        with asm.until(patch.pointer, patch.end, "chunk_quads"):
            products.multiply_quad(asm, block, patch, stream, sums)
        low, high = asm.take("sum"), asm.take("sign")
        for index, each in enumerate(sums):
            asm.move(low, each)
            asm("asrs", high, low, 31)
            _add_long(asm, [asm.fetch(f"low{index}"), asm.fetch(f"high{index}")], low, high)
        asm("cmp", patch.pointer, asm.fetch("patch_end"))
        far_branch(asm, "ne", top)
    greatest = asm.constant("greatest", DType.INT32.limits[1])
    for index, each in enumerate(sums):
        with asm.scope():
            low, high = asm.fetch(f"low{index}"), asm.fetch(f"high{index}")
            asm("asrs", sign := asm.take("sign"), low, 31)
            asm("cmp", sign, high)
            with asm.skipped_if("beq", taken=1):
                asm("asrs", low, high, 31)
                asm("eors", low, greatest)
            asm.move(each, low)


def _add_long(asm: Function, words: list[Register], low: Register, high: Register) -> None:
    """The result goes to the slots that the words are named after."""
    asm("adds", words[0], words[0], low)
    asm("adcs", words[1], high)
    asm.spill(*words)


TILES = [
    GemmTile(
        isa=ARMV6M,
        generator=partial(generator, epilogue=epilogue),
        channels=TILE,
        activations=(DType.INT8, DType.INT16),
        weights=FORMATS,
        windows=(Indirection,),
        adder=ADDER,
    )
    for generator in (WidenedProduct, PixelProduct)
    for epilogue in EPILOGUES
]
