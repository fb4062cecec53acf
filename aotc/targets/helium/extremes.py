"""The greatest or least byte of each vector, or its position. A halfword holds both, so one maximum finds them."""

import numpy as np

from aotc.asm import Function, Routine
from aotc.asm.helium import HELIUM, LOADS, hardware_loop, vector
from aotc.asm.instruction_set import WORD
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.packing import as_bytes
from aotc.kernels.pool.vectors import PARAMETERS, VectorMicroKernel, VectorTile
from aotc.kernels.tiles import Tile
from aotc.ops.reduction import ArgMax, ArgMin, Extreme, ReduceMax, ReduceMin

_LANES = 8
_SHORTEST, _LONGEST = 4, 256
_EXTREMES = (ReduceMax, ReduceMin, ArgMax, ArgMin)


class HeliumExtremes(VectorMicroKernel):
    """The upper byte of a key is the input xor `flip`, and the lower is the complement of its position."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.op: Extreme = job.sole_op(*_EXTREMES)
        require(_SHORTEST <= self.length <= _LONGEST, f"A vector has {_SHORTEST} to {_LONGEST} elements.")
        self.size = job.node.output.type.dtype.size
        self.gain, self.flip = (256, 0x80) if self.op.is_maximum else (-256, 0x7F)

    def constants(self) -> Array:
        """The keys of zeros."""
        return as_bytes((self.flip << 8) + 255 - np.arange(self.length), np.uint16)

    def generate(self) -> Routine:
        asm = Function(HELIUM, f"aotc_{self.op.name}_vectors", PARAMETERS, f"Searches {self.vectors} of {self.length}.")
        constants, source, out = asm.arguments
        gain = asm.constant("gain", self.gain)
        upper_word = asm.constant("zero", 0) if self.size > WORD else None
        with asm.repeated(self.vectors), asm.stepping(source, self.length), asm.stepping(constants, 0):
            best = asm.constant("best", 0)
            with hardware_loop(asm, self.length, masked_lanes=_LANES):
                asm.stream(LOADS[1][_LANES], values := vector(asm, "values"), source)
                asm.stream(LOADS[2][_LANES], keys := vector(asm, "keys"), constants)
                asm("vmla.s16", keys, values, gain)
                asm("vmaxv.u16", best, keys)
            if self.op.gives_position:
                asm("mvn", best, best)
                asm("and", best, best, 0xFF)
            else:
                asm("lsr", best, best, 8)
                asm("eor", best, best, self.flip)
            asm.stream(f"str{SUFFIXES[min(self.size, WORD)]}", best, out)
            if upper_word:
                asm.stream("str", upper_word, out)
        return asm.finish()


TILES = [VectorTile(isa=HELIUM, generator=HeliumExtremes, computes=_EXTREMES, channels=_LANES)]
