"""Addition and subtraction of int8 tensors, by a plane that rounds once."""

from functools import cache

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job
from aotc.kernels.elementwise.tiles import BINARY_PARAMETERS, BinaryTile, PlaneHeader, PlaneMicroKernel
from aotc.kernels.tiles import Tile
from aotc.ops.binary import Additive
from aotc.targets.armv7em.runs import clamp_of, each_run, require_long_row

_ROUND = 8  # elements in a round of the loop
_BATCH = 3  # whose loads the spare registers hold


class DspAdd(PlaneMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        require_long_row(self.binary)
        self.clamp = clamp_of(self.binary)
        self.rounds, self.rest = divmod(self.binary.period, _ROUND)

    def counts(self) -> dict[str, float]:
        return {"runs": self.binary.runs, "rounds": self.rounds}

    def generate(self) -> Routine:
        return _add_row(self.rounds > 0, self.rest, self.plane.shift, self.binary.repeats)


@cache
def _add_row(has_rounds: bool, rest: int, shift: int, repeats: tuple[bool, bool]) -> Routine:
    asm = Function(ARMV7EM, "aotc_add_row", BINARY_PARAMETERS, "Adds two rows.")
    header, *sources, _ = asm.arguments
    plane = load_fields(asm, header, PlaneHeader, "of_a", "of_b", "addend")
    with each_run(asm, repeats, 1) as left:
        if has_rounds:
            asm("bic", left, left, _ROUND - 1)
            with asm.counted(left, "rounds", _ROUND):
                _add_elements(asm, plane, shift, _ROUND)
                for source in sources:
                    asm("adds", source, _ROUND)
        _add_elements(asm, plane, shift, rest)
        for source in sources * any(repeats):
            asm.advance(source, rest)
    return asm.finish()


def _add_elements(asm: Function, plane: list[Register], shift: int, count: int) -> None:
    (_, *sources, out), (of_a, of_b, addend) = asm.arguments, plane
    for first in range(0, count, _BATCH):
        with asm.scope():
            pairs = [(asm.take("a_value"), asm.take("b_value")) for _ in range(min(_BATCH, count - first))]
            for index, pair in enumerate(pairs, first):
                for value, source in zip(pair, sources, strict=True):
                    asm("ldrsb", value, at(source, index))
            for a, b in pairs:
                asm("mla", a, a, of_a, addend)
                asm("mla", a, b, of_b, a)
                asm("ssat", a, 8, a, f"asr #{shift}")
                asm("strb", a, post_increment(out, 1))


TILES = [BinaryTile(isa=ARMV7EM, generator=DspAdd, computes=(Additive,), channels=_ROUND)]
