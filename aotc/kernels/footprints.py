"""What a kernel reads from flash, and how it can read its weights from a copy in the arena instead."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from aotc.asm import Function, InstructionSet, Routine, at
from aotc.asm.instruction_set import WORD
from aotc.ir import Array
from aotc.kernels.code import Struct, content_key
from aotc.kernels.contract import Kernel
from aotc.kernels.rows import traversed_rows
from aotc.kernels.windows.movers import COPY_PARAMETERS
from aotc.plan import Footprint

STAGED_CELL_BYTES = 128
_IN_FLIGHT = 4  # loads before their stores


class Stageable(NamedTuple):
    """The largest array among a kernel's parameters."""

    field: str  # as C names it within the struct
    data: Array
    copy: Routine  # of cells of `STAGED_CELL_BYTES`


def stageable(kernel: Kernel) -> Stageable | None:
    field, data = max(arrays_of(kernel.emitted.parameters), key=lambda pair: pair[1].nbytes, default=("", np.zeros(0)))
    if not kernel.isa or data.nbytes < STAGED_CELL_BYTES:
        return None
    return Stageable(field, data, _copy(kernel.isa))


@cache
def _copy(isa: InstructionSet) -> Routine:
    asm = Function(isa, "aotc_stage", COPY_PARAMETERS, f"Copies constants, in cells of {STAGED_CELL_BYTES} bytes.")
    source, to, cells = asm.arguments
    words = asm.take_many("word", _IN_FLIGHT)
    with asm.counted(cells, "cells"):
        for start in range(0, STAGED_CELL_BYTES, WORD * _IN_FLIGHT):
            for mnemonic, pointer in ((isa.load_word, source), (isa.store_word, to)):
                for index, word in enumerate(words):
                    asm(mnemonic, word, at(pointer, start + WORD * index))
        asm.advance(source, STAGED_CELL_BYTES)
        asm.advance(to, STAGED_CELL_BYTES)
    return asm.finish()


def footprint(kernel: Kernel) -> Footprint:
    cycles = kernel.cycles(traversed_rows(kernel))
    if kernel.parts is not None:
        parts = list(map(footprint, kernel.parts))
        code = {name: nbytes for part in parts for name, nbytes in part.code.items()}
        constants = {name: nbytes for part in parts for name, nbytes in part.constants.items()}
        return Footprint(code, constants, kernel.sweeps, cycles)
    call, largest = kernel.emitted, stageable(kernel)
    arrays = [data for _, data in arrays_of(call.parameters)] + [x.data for x in kernel.operands if x.data is not None]
    definitions = *call.function.with_needs(), *call.routines
    return Footprint(
        code={each.name: each.estimated_bytes for each in definitions},
        constants={content_key(data): data.nbytes + -data.nbytes % 4 for data in arrays},
        sweeps=kernel.sweeps,
        cycles=cycles,
        stageable=content_key(largest.data) if largest else None,
        routines=frozenset(each.name for each in definitions if each.routine),
    )


def arrays_of(struct: Struct | None, prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, value in struct.values().items() if struct else ():
        if isinstance(value, Struct):
            yield from arrays_of(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and value.ndim and value.size:
            yield prefix + name, value
