"""Where rows disagree with the meter's models of the cores, which were written from the cores' manuals on their own."""

from aotc.asm import at
from aotc.asm.instructions import MEMORY, Instruction, Pipe
from aotc.asm.operands import RegisterList
from aotc.asm.thumb import LR
from aotc.asm.zve32x import VectorType
from aotc.device.meter import timing as meter
from tests.support.asm.effects import vtype
from tests.support.asm.samples import BEHIND, routine, table_forms

_MODES = (VectorType(4, 8), VectorType(32, 16))


def wrong_timings(machine, forms):
    """Times loops of each form: alone, twice, and before an instruction of each pipe, which may wait for it."""
    known = table_forms(machine.extends or machine)
    by_pipe = {each.opcode.timing.pipe: each for samples in known.values() for each in samples[:1]}
    vector_followers = [
        by_pipe[pipe].instruction for pipe in (Pipe.VECTOR_ALU, Pipe.VECTOR_MULTIPLY) if pipe in by_pipe
    ]
    for sample in (each for samples in forms.values() for each in samples):
        first = sample.instruction
        if sample.opcode.timing.pipe is not Pipe.BRANCH:
            followers = [
                first,
                *_scalar_followers(machine, first),
                *vector_followers,
                *_float_followers(machine, first),
            ]
            loops = [[first, *rest, *_closing(machine)] for rest in ([], *([each] for each in followers))]
        else:
            loops = [[first]] if first.target == BEHIND else []
        for mode in _MODES if "vtype" in first.reads else _MODES[:1]:
            for loop in loops:
                trip = routine(
                    machine.isa, (BEHIND, [Instruction(each.opcode, each.operands, "", mode) for each in loop])
                )
                if trip.cycles() != (metered := metered_cycles(machine, trip)):
                    yield sample.opcode, f"{'; '.join(_lines(trip))} takes {metered}, not {trip.cycles()}"


def _scalar_followers(machine, instruction):
    isa, other = machine.isa, machine.others[0]
    results = [
        each for each in instruction.operands[:1] if each in machine.plain and each.physical in instruction.writes
    ]
    for source in (other, *results):
        yield isa.instruction(*isa.move(other, source)[0])
        yield isa.instruction(isa.load_word, other, at(source))
        yield isa.instruction(isa.store_word, source, at(other))


def _float_followers(machine, instruction):
    """Each row of the unit, with the result in each place for a float in turn."""
    results = [each for each in instruction.registers if each in machine.floats and each.physical in instruction.writes]
    for form in (each for samples in table_forms(machine).values() for each in samples if not each.prefix):
        places = [place for place, each in enumerate(form.operands) if each in machine.floats]
        unrelated = form.with_operands(dict(zip(places, machine.other_floats, strict=False)))
        yield from (unrelated.with_operands({place: each}).instruction for each in results for place in places)


def _closing(machine):
    is_helium = machine.is_arm and machine.vectors
    lines = [("le", LR, BEHIND)] if is_helium else machine.isa.count_down(machine.others[1], 1, BEHIND)
    return [machine.isa.instruction(*line) for line in lines]


def _lines(routine):
    return [line for line, _ in routine.lines() if not line.startswith(".") and not line.endswith(":")]


def metered_cycles(machine, routine):
    """Of straight code that ends in a jump."""
    model, mode = meter.TIMINGS[machine.target.pipeline], routine.instructions[0].mode or _MODES[0]
    block = [
        meter.Instruction(*line.partition(" ")[::2], _accesses(machine, instruction, mode), misaligned=0)
        for instruction, line in zip(routine.instructions, _lines(routine), strict=True)
        for _ in range(max(instruction.size() // 4, 1))  # a pseudo-instruction stands for several
    ]
    last = block[-1]  # as a disassembler spells it
    last = meter.Instruction(last.mnemonic.replace("bhs", "bcs").replace("blo", "bcc"), last.operands, 0, 0)
    return model.block(block, vtype(mode) << 20) + model.jump(last)


def _accesses(machine, instruction, mode):
    """One for each word or element."""
    if MEMORY not in instruction.reads | instruction.writes:
        return 0
    if "vtype" in instruction.reads:
        return mode.lanes
    lists = [each.registers for each in instruction.operands if isinstance(each, RegisterList)]
    if not lists:
        return instruction.opcode.signature.index("a")
    is_double = lists[0][0].physical.startswith("d")  # the Cortex-M4's model doubles these itself
    return len(lists[0]) * (2 if is_double and machine.vectors else 1)
