"""Fills and copies with vectors."""

from aotc.kernels.code import Definition
from aotc.targets.riscv import ZERO
from aotc.targets.zve32x.vectors import VectorRoutine, lanes_at

FILL_PARAMETERS = ("int8_t *to", "const int8_t *end", "int value")
COPY_PARAMETERS = ("int8_t *to", "const int8_t *from", "int count", "int to_step", "int from_step")
_MOST_LANES = 128
_LONGEST_STRIDED = 3  # a strided access takes a cycle for each element, so only the shortest runs gain from it


class VectorMover:
    def fill(self) -> Definition:
        asm = VectorRoutine("aotc_vector_fill", FILL_PARAMETERS, "Fills bytes.", _MOST_LANES)
        to, end, value = asm.arguments
        left, count, values = asm.reuse(end, "left"), asm.take("count"), asm.group("values", 8)
        asm("sub", left, left, to)
        with asm.until(left, ZERO):
            asm.set_length(count, left, 8)
            asm("vmv.v.x", values, value)
            asm("vse8.v", values, lanes_at(to))
            asm("add", to, to, count)
            asm("sub", left, left, count)
        return asm.definition()

    def copy(self, length: int, is_aligned: bool) -> Definition:
        asm = VectorRoutine("aotc_vector_copy", COPY_PARAMETERS, f"Copies runs of {length} bytes.", _MOST_LANES)
        if length <= _LONGEST_STRIDED:
            _copy_across_runs(asm, length)
        else:
            _copy_run_by_run(asm, length)
        return asm.definition()

    def copy_cycles(self, length: int, is_aligned: bool) -> float:
        if length <= _LONGEST_STRIDED:
            return 2.4 * length
        return 6 + 2 * max(1, length / 16) + 8 * (length // _MOST_LANES)


def _copy_across_runs(asm: VectorRoutine, length: int) -> None:
    """A lane for each run."""
    to, source, left, to_step, source_step = asm.arguments
    count, distance, values = asm.take("count"), asm.take("distance"), asm.group("values", 8)
    with asm.until(left, ZERO):
        asm.set_length(count, left, 8)
        for offset in range(length):
            for mnemonic, pointer, step in (("vlse8.v", source, source_step), ("vsse8.v", to, to_step)):
                if offset:
                    asm("addi", distance, pointer, offset)
                asm(mnemonic, values, lanes_at(distance if offset else pointer), step)
        for pointer, step in ((source, source_step), (to, to_step)):
            asm("mul", distance, count, step)
            asm("add", pointer, pointer, distance)
        asm("sub", left, left, count)


def _copy_run_by_run(asm: VectorRoutine, length: int) -> None:
    to, source, left, to_step, source_step = asm.arguments
    values, (turns, rest) = asm.group("values", 8), divmod(length - 1, _MOST_LANES)
    last = asm.constant("last", rest + 1)

    def move() -> None:
        asm("vle8.v", values, lanes_at(source))
        asm("vse8.v", values, lanes_at(to))

    asm.advance(to_step, -turns * _MOST_LANES)
    asm.advance(source_step, -turns * _MOST_LANES)
    if not turns:
        asm.set_length(ZERO, last, 8)
    with asm.until(left, ZERO):
        if turns:
            asm.set_length(ZERO, asm.constant("most", _MOST_LANES), 8)
            with asm.repeated(turns):
                move()
                asm.advance(to, _MOST_LANES)
                asm.advance(source, _MOST_LANES)
            asm.set_length(ZERO, last, 8)
        move()
        asm("addi", left, left, -1)
        asm("add", to, to, to_step)
        asm("add", source, source, source_step)
